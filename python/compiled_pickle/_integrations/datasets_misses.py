"""configure(explain_misses=True): a Dataset.map that misses its cache says what has changed."""

import contextvars
import functools
import sys
import warnings
from pathlib import Path
from typing import Any

import wrapt

from .. import _core, _settings
from .._fingerprint.digests import fingerprint
from .._fingerprint.explain import differences
from .._fingerprint.manifest import SUFFIX, Manifest
from .._fingerprint.paths import root_name

_MAX_LINES = 20
_mapped: contextvars.ContextVar[Any] = contextvars.ContextVar("mapped", default=None)


def _changes(stem: Path, parts: dict[str, Any]) -> list[str] | None:
    """Compare each part with its last manifest, and replace that. None on the first run."""
    lines: list[str] | None = None
    for name, value in parts.items():
        path = stem.with_name(f"{stem.name}-{name}{SUFFIX}")
        now = Manifest.of(value)
        now = now if name == "function" else now._replace(name=name)
        try:
            lines = (lines or []) + differences(Manifest.load(path), now)
        except (FileNotFoundError, ValueError):  # a damaged one is as good as none
            path.parent.mkdir(parents=True, exist_ok=True)
        now.save(path)
    return lines


def _report(dataset: Any, new_fingerprint: str, arguments: dict[str, Any]) -> None:
    folder = Path(dataset.cache_files[0]["filename"]).parent
    function = arguments.get("function")
    name = root_name(getattr(function, "func", function))
    parts = {
        "function": function,
        "arguments": {key: arguments[key] for key in sorted(arguments) if key != "function"},
        "input": dataset._fingerprint,
    }
    # Lambdas share a name, so their place among the script's is all that tells them apart.
    code = getattr(function, "__code__", None)
    line = code.co_firstlineno if code and name.endswith("<lambda>") else 0
    lines = _changes(
        folder / "compiled_pickle" / fingerprint((name, line, str(dataset.split))), parts
    )
    if any(folder.glob(f"cache-{new_fingerprint}*.arrow")):
        return
    if lines is None:
        why = "there is no record of an earlier run"
    elif not lines:
        why = "nothing changed, so its cache file was removed or Datasets' own hash is unstable"
    else:
        more = [f"and {len(lines) - _MAX_LINES} more"] if len(lines) > _MAX_LINES else []
        why = "\n  ".join(["since it last ran:", *lines[:_MAX_LINES], *more])
    print(f"compiled_pickle: map({name}) misses the cache; {why}", file=sys.stderr)


def install(datasets: Any) -> None:
    module = datasets.arrow_dataset
    update_fingerprint = module.update_fingerprint

    @functools.wraps(update_fingerprint)
    def update_and_report(previous: str, transform: Any, arguments: dict[str, Any]) -> str:
        updated = update_fingerprint(previous, transform, arguments)
        dataset = _mapped.get()
        if dataset is not None and dataset.cache_files and "function" in arguments:
            try:
                _report(dataset, updated, arguments)
            except (OSError, _core.FingerprintError) as error:
                warnings.warn(f"cannot explain cache misses here: {error}", stacklevel=2)
        return updated

    def note_dataset(map: Any, dataset: Any, args: Any, kwargs: Any) -> Any:
        token = _mapped.set(dataset if _settings.current.explain_misses else None)
        try:
            return map(*args, **kwargs)
        finally:
            _mapped.reset(token)

    module.update_fingerprint = update_and_report
    wrapt.wrap_function_wrapper(module.Dataset, "map", note_dataset)
