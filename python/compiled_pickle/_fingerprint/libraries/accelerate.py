"""Accelerate's mixed precision, and the weights that it keeps outside a model."""

import copy
from collections.abc import Iterator
from typing import Any

from ..rules import Method, Rule, Rules


def _offloaded_weights(loader: Any) -> Iterator[bytes]:
    """Yield each weight's digest, reading one weight at a time as a call of the model does."""
    from ..digests import fingerprint  # which imports this module

    on_cpu = copy.copy(loader)
    on_cpu.device = "cpu"
    for name in sorted(loader):
        yield f"{name} {fingerprint(on_cpu[name])}".encode()


def _note_offloading(hook: Any, walk: Any) -> dict[str, Any]:
    walk.met_offloaded |= hook.weights_map is not None
    return {}


RULES: Rules = {
    "accelerate:ConvertOutputsToFp32": Rule(
        Method.ATTRIBUTES, lambda wrapper: {"model_forward": wrapper.model_forward}
    ),
    # It keeps every loader that it has prepared, for its checkpoints.
    "accelerate:Accelerator": Rule(ignored=["_dataloaders"]),
    "accelerate:OffloadedWeightsLoader": Rule(Method.STREAM, _offloaded_weights),
    # The first is where the last input was. The others are keyed by the weights' addresses.
    "accelerate:AlignDevicesHook": Rule(
        ignored=["input_device", "tied_params_map", "tied_pointers_to_remove"],
        extra=_note_offloading,
    ),
}
