"""Compares every loaded module and class before and after the import, with every patch applied.

The argument is the targets of the table, as JSON. It prints what differs from the table, and the
patched callables that differ from the library's own in name, signature, pickle or Datasets' hash.
"""

import contextlib
import importlib
import inspect
import json
import pickle
import pkgutil
import sys
import types

import cloudpickle
import dill
from datasets.fingerprint import Hasher

#: Python's own bookkeeping, and the safe list that the row for `get_safe_globals` adds to.
INCIDENTAL = {"__warningregistry__", "__slotnames__", "_marked_safe_globals_set"}
MISSING = object()


def namespaces():
    found = {}
    for module in list(sys.modules.values()):
        if module is sys.modules["__main__"] or not issubclass(type(module), types.ModuleType):
            continue
        members = list(object.__getattribute__(module, "__dict__").values())
        for owner in (module, *(each for each in members if issubclass(type(each), type))):
            space = type(owner).__getattribute__(owner, "__dict__")
            found[id(owner)] = owner, space
            tables = [each for each in list(space.values()) if issubclass(type(each), dict)]
            found.update(
                {id(t): (t, t) for t in tables if any(isinstance(k, type) for k in dict.keys(t))}
            )
    return [(owner, space, dict(space)) for owner, space in found.values()]


def changes(snapshot):
    for owner, space, before in snapshot:
        for name in {*before, *space} - INCIDENTAL:
            old, new = before.get(name, MISSING), space.get(name, MISSING)
            if old is not new and not (old is MISSING and issubclass(type(new), types.ModuleType)):
                yield owner, name


def signature(function):
    with contextlib.suppress(ValueError):
        return str(inspect.signature(function))


def faults(target, stock, stock_hash):
    patched = pkgutil.resolve_name(target)
    if stock is not None and patched.__name__ != stock.__name__:
        yield "name"
    if stock is not None and signature(patched) != signature(stock) and signature(stock):
        yield "signature"
    for library in (pickle, dill, cloudpickle):
        try:
            data = library.dumps(patched)
            if library.loads(data) != patched or len(data) > 300:
                yield f"{library.__name__} stores it by value"
        except Exception as error:
            yield f"{library.__name__}: {error!r}"
    if stock_hash is not None and Hasher.hash([patched, patched]) != stock_hash:
        yield "Datasets' hash"


def stock_callables():
    """Listed by the parent, since the table can be read only after the import."""
    for target in json.loads(sys.argv[1]):
        with contextlib.suppress(ImportError):
            importlib.import_module(target.partition(":")[0])
    for target in json.loads(sys.argv[1]):
        try:
            stock = pkgutil.resolve_name(target)
        except (ImportError, AttributeError):
            stock = None
        digest = None
        # The functions of these libraries get our fingerprint, whether they are patched or not.
        if callable(stock) and not target.startswith(("torch", "peft", "diffusers")):
            with contextlib.suppress(pickle.PicklingError):
                digest = Hasher.hash([stock, stock])
        yield target, stock if callable(stock) else None, digest


stock = list(stock_callables())
snapshot = namespaces()

from compiled_pickle import _patching

for event in {patch.event for each in _patching.features.values() for patch in each.patches} - {""}:
    _patching.announce(event)
applied = [patch for feature in _patching.features.values() for patch, _ in feature.applied]
places = [
    _patching.find_target(name, p.key)
    for p in applied
    if not p.run
    for name in (p.target, *p.aliases)
]
listed = {(id(place.owner), place.name) for place in places}
unlisted = [
    f"{repr(owner)[:80]}: {name!r}"
    for owner, name in changes(snapshot)
    if (id(owner), name) not in listed
]
replaced = {patch.target for patch in applied if not patch.run and patch.key is None}
callables = [row for row in stock if row[0] in replaced and callable(pkgutil.resolve_name(row[0]))]
print(
    json.dumps(
        {
            "off": {
                name: feature.fault for name, feature in _patching.features.items() if feature.fault
            },
            "unlisted": unlisted,
            "callables": len(callables),
            "faults": {row[0]: found for row in callables if (found := list(faults(*row)))},
        }
    )
)
