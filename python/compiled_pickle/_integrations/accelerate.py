"""Accelerate's mixed precision, the weights that it keeps outside a model, and its loader."""

import contextvars
import copy
from collections.abc import Callable, Iterator
from typing import Any

from .._checkpoint import pretrained
from .._fingerprint.digests import fingerprint
from .._fingerprint.rules import Method, Rule, Rules

_loading_into: contextvars.ContextVar[Any] = contextvars.ContextVar("compiled_pickle.loading_into")


def load_checkpoint(load: Callable[..., Any], /, model: Any, *args: Any, **kwargs: Any) -> Any:
    token = _loading_into.set(None if pretrained.is_portable() else model)
    try:
        return load(model, *args, **kwargs)
    finally:
        _loading_into.reset(token)


def read_checkpoint(read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Accelerate compares the keys of a file with the model's, and passes over the others."""
    return pretrained.as_stock_saved(_loading_into.get(None), read(*args, **kwargs))


def _offloaded_weights(loader: Any) -> Iterator[bytes]:
    """They are read one at a time, as a call of the model reads them."""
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
