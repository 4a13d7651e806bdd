"""compiled-pickle doctor: tries each feature as a user would, and reports on every patch."""

import argparse
import contextlib
import copy
import importlib
import importlib.metadata
import importlib.util
import io
import pickle
import pkgutil
import platform
import warnings
from collections.abc import Callable
from typing import Any

import compiled_pickle

from .. import _patching
from .._kernels import inductor
from .output import say

_LIBRARIES = "torch numpy dill xxhash wrapt cloudpickle datasets joblib dask"

_runs: list[None] = []


def _counting_backend(graph: Any, inputs: Any) -> Callable[..., Any]:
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

    arguments = {"backend": _counting_backend, "fullgraph": True}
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


def _check_hash(function: str) -> None:
    import torch

    digest = pkgutil.resolve_name(function)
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


#: By name, each check: the library that it needs, the features that it needs, and the test.
_CHECKS: dict[str, tuple[str, str, Callable[[], None]]] = {
    "pickle": ("pickle", "modules pickle", lambda: _check_library("pickle")),
    "dill": ("dill", "modules dill", lambda: _check_library("dill")),
    "cloudpickle": ("cloudpickle", "modules cloudpickle", lambda: _check_library("cloudpickle")),
    "torch.save": ("torch", "modules pickle", lambda: _check_copies(_through_torch)),
    "deepcopy": ("torch", "modules deepcopy", lambda: _check_copies(copy.deepcopy)),
    "fingerprint": ("torch", "", lambda: _check_hash("compiled_pickle:fingerprint")),
    "Datasets": ("datasets", "datasets", lambda: _check_hash("datasets.fingerprint:Hasher.hash")),
    "joblib": ("joblib", "joblib", lambda: _check_hash("joblib:hash")),
    "dask": ("dask", "dask", lambda: _check_hash("dask.base:tokenize")),
    "state dicts": ("torch", "portable_state_dicts", _check_state_dicts),
    "torch.export": ("torch", "export", _check_export),
}


def _reason_to_skip(name: str, library: str, features: str) -> str | None:
    for feature in features.split():
        if feature in _patching.features and _patching.features[feature].is_disabled:
            return f"needs the feature '{feature}'"
    if library != "torch" and importlib.util.find_spec(library) is None:
        return "not installed"
    if name == "torch.export" and not inductor.is_supported():
        return "needs a newer torch"
    return None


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
    for name, (library, features, check) in _CHECKS.items():
        if reason := _reason_to_skip(name, library, features):
            say(f"--     {name}: {reason}")
            continue
        try:
            check()
        except Exception as error:
            say(f"FAILED {name}: {type(error).__name__}: {error}")
            has_failed = True
        else:
            say(f"ok     {name}")
    return has_failed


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
