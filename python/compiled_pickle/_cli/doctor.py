"""compiled-pickle doctor: tries each feature as a user would, and reports on every patch."""

import argparse
import contextlib
import copy
import functools
import importlib
import importlib.metadata
import importlib.util
import io
import pickle
import platform
import warnings
from collections.abc import Callable
from typing import Any

import compiled_pickle

from .. import _patching
from .._kernels import inductor
from .output import say

_LIBRARIES = "torch numpy dill xxhash wrapt cloudpickle datasets joblib dask"

#: The features that each check depends on.
_NEEDS = {
    "pickle": "modules pickle",
    "dill": "modules dill",
    "cloudpickle": "modules cloudpickle",
    "torch.save": "modules pickle",
    "deepcopy": "modules deepcopy",
    "fingerprint": "",
    "Datasets": "datasets",
    "joblib": "joblib",
    "dask": "dask",
    "state dicts": "portable_state_dicts",
    "torch.export": "export",
}
_runs: list[None] = []


def _counting(graph: Any, inputs: Any) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        _runs.append(None)
        return graph.forward(*arguments)

    return run


def _double(x: Any) -> Any:
    return x * 2


def _add_one(module: Any, inputs: Any, output: Any) -> Any:
    return output + 1


def _expect(condition: bool, otherwise: str) -> None:
    if not condition:
        raise RuntimeError(otherwise)


def _check_copies(through: Callable[[Any], Any]) -> None:
    import torch

    arguments = {"backend": _counting, "fullgraph": True}
    for target in (torch.nn.ReLU(), _double):
        original = torch.compile(target, **arguments)
        if target is not _double:
            original.register_forward_hook(_add_one)
        _runs.clear()
        expected = original(torch.ones(1))
        twin = through(original)
        _expect(compiled_pickle.compile_args(twin) == arguments, "the arguments were lost")
        _expect(twin(torch.ones(1)) == expected, "the copy gave another result")
        # Torch 2.0 compiles none of its own modules, loaded or not.
        _expect(len(_runs) == 2 or (target is not _double and not _runs), "the copy ran eagerly")


def _check_library(name: str) -> None:
    library = importlib.import_module(name)
    _check_copies(lambda value: library.loads(library.dumps(value)))


def _through_torch(value: Any) -> Any:
    import torch

    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def _check_hash(module: str, *path: str) -> None:
    import torch

    digest: Any = functools.reduce(getattr, path, importlib.import_module(module))
    values = torch.ones(2), torch.ones(2), torch.zeros(2), torch.ones(2).requires_grad_()
    a, b, *others = map(digest, values)
    _expect(a == b and a not in others, "it does not use our fingerprint")


def _check_state_dicts() -> None:
    import torch

    plain, compiled = torch.nn.Linear(1, 1), torch.compile(torch.nn.Linear(1, 1), backend="eager")
    with compiled_pickle.configure(portable_state_dicts=True):
        compiled.load_state_dict(plain.state_dict())
        _expect(list(compiled.state_dict()) == ["weight", "bias"], "the keys keep their prefix")


def _check_export() -> None:
    import torch

    program = torch.export.export(torch.nn.ReLU(), (torch.ones(1),))
    _expect(pickle.loads(pickle.dumps(program)).module()(-torch.ones(1)) == 0, "another result")


def _checks() -> dict[str, Callable[[], None] | str]:
    """Each check, or why it does not apply."""

    def needing(library: str, check: Callable[..., None], *arguments: str) -> Any:
        is_installed = importlib.util.find_spec(library) is not None
        return functools.partial(check, *arguments) if is_installed else "not installed"

    is_recent = inductor.is_supported()
    return {
        "pickle": needing("pickle", _check_library, "pickle"),
        "dill": needing("dill", _check_library, "dill"),
        "cloudpickle": needing("cloudpickle", _check_library, "cloudpickle"),
        "torch.save": functools.partial(_check_copies, _through_torch),
        "deepcopy": functools.partial(_check_copies, copy.deepcopy),
        "fingerprint": functools.partial(_check_hash, "compiled_pickle", "fingerprint"),
        "Datasets": needing("datasets", _check_hash, "datasets.fingerprint", "Hasher", "hash"),
        "joblib": needing("joblib", _check_hash, "joblib", "hash"),
        "dask": needing("dask", _check_hash, "dask.base", "tokenize"),
        "state dicts": _check_state_dicts,
        "torch.export": _check_export if is_recent else "needs a newer torch",
    }


def _version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _apply_every_patch() -> None:
    """Import each installed library that is patched, so that every patch is tried."""
    from .._caches import calls

    wanted = (each for each in _patching.features.values() if _patching.is_on(each.name))
    patches = [patch for feature in wanted for patch in feature.patches]
    for event in dict.fromkeys(patch.event for patch in patches if patch.event):
        _patching.announce(event)
    for module in dict.fromkeys(patch.module for patch in patches):
        with contextlib.suppress(Exception):  # not installed, or not in this version
            importlib.import_module(module)
    if calls.can_observe():
        from .._inputs import hooks

        hooks.hook_libraries()


def _report_features() -> bool:
    """Print a line for each feature, and return whether one has failed."""
    say(f"Features, by their names in {_patching.DISABLE_VARIABLE}:")
    for name, feature in _patching.features.items():
        applied = dict.fromkeys(patch.target for patch, _ in feature.applied)
        if feature.fault:
            say(f"FAILED {name}: {feature.fault}")
        elif feature.is_disabled:
            say(f"off    {name}: disabled by {_patching.DISABLE_VARIABLE}")
        elif applied:
            say(f"on     {name}")
            for target in applied:
                say(f"         {target}")
        else:
            say(f"--     {name}: nothing installed here needs it")
    return any(feature.fault for feature in _patching.features.values())


def _run_checks() -> bool:
    """Print a line for each check, and return whether one has failed."""
    say("Checks:")
    has_failed = False
    for name, check in _checks().items():
        if disabled := [each for each in _NEEDS[name].split() if _is_disabled(each)]:
            check = f"needs the feature '{disabled[0]}'"
        if isinstance(check, str):
            say(f"--     {name}: {check}")
            continue
        try:
            check()
        except Exception as error:
            say(f"FAILED {name}: {type(error).__name__}: {error}")
            has_failed = True
        else:
            say(f"ok     {name}")
    return has_failed


def _is_disabled(feature: str) -> bool:
    return feature in _patching.features and _patching.features[feature].is_disabled


def run(options: argparse.Namespace) -> int:
    say(f"Python {platform.python_version()} on {platform.platform()}")
    say(f"compiled-pickle {compiled_pickle.__version__}")
    for library in _LIBRARIES.split():
        say(f"{library} {_version(library)}")
    with warnings.catch_warnings(), compiled_pickle.configure(datasets="torch", on_load=None):
        warnings.simplefilter("ignore")
        has_failed = _run_checks()
        _apply_every_patch()
    return 1 if _report_features() or has_failed else 0
