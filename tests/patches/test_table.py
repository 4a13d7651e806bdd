"""The table is all that the import changes, and the manual says the same."""

import graphlib
import inspect
import json
import re
from pathlib import Path

import compiled_pickle
import patch_table
import pytest
from compiled_pickle import _core, _patching
from compiled_pickle._torch.versions import release

PATCHES = [(feature, patch) for feature in _patching.features.values() for patch in feature.patches]
ROOT = Path(__file__).parents[2]


def test_the_manual_has_the_table():
    assert patch_table.PAGE.read_text().endswith(patch_table.render()), "run patch_table.py"


@pytest.mark.datasets
def test_nothing_else_changes_and_what_does_keeps_its_name_and_pickle(run_program):
    targets = json.dumps([patch.target for _, patch in PATCHES])
    found = json.loads(run_program("audit_patches.py", targets).stdout)
    assert found.pop("callables") > 25
    faults = found.pop("faults")
    assert found == {"off": {}, "unlisted": []}
    # The exceptions that docs/contributing/patches.md lists.
    for target, kinds in faults.items():
        is_native = target.startswith(("os:", "pathlib:", "dill:"))
        is_importer = target == "importlib._bootstrap:_load_unlocked"
        assert is_importer or (is_native and kinds == ["Datasets' hash"]), (target, kinds)


def test_every_wrapper_passes_on_any_arguments():
    for feature, patch in PATCHES:
        assert len(list(filter(None, (patch.wrap, patch.make, patch.run)))) == 1, patch
        if patch.wrap and release() >= (patch.since or ()):
            wrap = feature.function(patch.wrap)
            first, *others = inspect.signature(wrap).parameters.values()
            assert first.kind is first.POSITIONAL_ONLY, patch.wrap
            assert {first.VAR_POSITIONAL, first.VAR_KEYWORD} <= {p.kind for p in others}, patch.wrap


def test_the_core_refuses_bindings_with_an_empty_slot():
    with pytest.raises(TypeError, match="needs a value for"):
        _core.bind(original_name="_orig_mod")


def test_the_c_sources_include_one_another_without_a_cycle():
    includes = {}
    for path in (ROOT / "src").rglob("*.[ch]"):
        name = path.relative_to(ROOT / "src").with_suffix("").as_posix()
        found = re.findall(r'#include "(.*)\.h"', path.read_text())
        includes.setdefault(name, set()).update(set(found) - {name})
    assert len(list(graphlib.TopologicalSorter(includes).static_order())) > 30


def test_the_version_has_three_numbers():
    assert re.fullmatch(r"\d+\.\d+\.\d+", compiled_pickle.__version__)
