"""The user's own modules count by value, and installed ones by name."""

import importlib.util
import shutil
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
from compiled_pickle import explain, fingerprint
from pairs import define


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module where it can be imported, and forgets any that was imported from there."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for folder in (tmp_path, tmp_path / "site-packages"):
        folder.mkdir(exist_ok=True)
        monkeypatch.syspath_prepend(folder)

    def forget():
        for name in ("steps", "steps.text", "vendor"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(path, source):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(textwrap.dedent(source))
        forget()

    yield write
    forget()


USES = [
    "from {0} import clean\ndef f(x): return clean(x)",
    "import {0}\ndef f(x): return {0}.clean(x)",
    "import {0}\ndef f(x): return {0}.Cleaner()(x)",
    "import {0}\nf = {0}.Cleaner()",
    "def f(x):\n from {0} import clean\n return clean(x)",
    "def f(x):\n import {0}\n return {0}.clean(x)",
]
SOURCE = """
    def helper(x): return x * {}
    def clean(x): return helper(x)
    class Cleaner:
        def __call__(self, x): return clean(x)
"""


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("path", "name", "counts"),
    [
        ("steps.py", "steps", True),
        ("steps/text.py", "steps.text", True),
        ("site-packages/vendor.py", "vendor", False),
    ],
)
def test_an_edit_counts_unless_the_module_is_installed(write, use, path, name, counts):
    found = []
    for factor in (2, 2, 3):
        write(path, SOURCE.format(factor))
        function = define(use.format(name))
        found.append(fingerprint(function))
        assert function(1) == factor
        assert fingerprint(function) == found[-1]
    assert found[0] == found[1]
    assert (found[1] != found[2]) == counts


def test_a_module_at_the_address_of_one_that_was_dropped(write, monkeypatch):
    function = define(USES[4].format("dropped"))
    write("dropped.py", SOURCE.format(2))
    fingerprint(function)
    assert function(1) == 2
    write("dropped.py", SOURCE.format(3))
    address = id(sys.modules.pop("dropped"))
    # Python's own allocator soon hands the address out again. A sanitizer's does not.
    made = [ModuleType("dropped") for _ in range(10_000)]
    module = next((each for each in made if id(each) == address), made[0])

    before = fingerprint(function)
    module.__spec__ = spec = importlib.util.find_spec("dropped")
    module.__file__ = spec.origin
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "dropped", module)
    assert function(1) == 3 and fingerprint(function) == before


def test_a_relative_import_inside_a_function(write):
    write("steps/__init__.py", "def f():\n from .text import K\n return K")
    found = set()
    for value in (1, 2):
        write("steps/text.py", f"K = {value}")
        found.add(fingerprint(importlib.import_module("steps").f))
    assert len(found) == 2


def test_a_library_is_not_imported_for_an_import_inside_a_function(write):
    write("site-packages/vendor.py", "raise SystemExit")
    assert fingerprint(define("def f():\n import vendor, not_installed"))
    assert "vendor" not in sys.modules


def test_what_has_no_fingerprint_in_an_imported_module_counts_by_name(write):
    source = "lines = (c for c in 'ab')\ndef f(): return next(lines) * {}"
    found = set()
    for factor in (2, 3):
        write("steps.py", source.format(factor))
        steps = importlib.import_module("steps")
        found.add(fingerprint(steps.f))
    assert len(found) == 2
    with pytest.raises(Exception, match=r"list\[1\] \(generator\)"):
        fingerprint([steps.f, steps.lines])


def test_an_edited_helper_is_named(write, tmp_path):
    write("steps.py", SOURCE.format(2).replace("helper(x)\n", "x\n"))
    fingerprint(define(USES[1].format("steps")), manifest=tmp_path / "run.manifest")
    write("steps.py", SOURCE.format(2).replace("helper(x)\n", "-x\n"))
    lines = explain(tmp_path / "run.manifest", define(USES[1].format("steps")))
    assert lines == ["steps.clean: code differs"]


def test_the_running_script_counts_by_value_even_if_it_is_installed(run_program, tmp_path):
    (tmp_path / "site-packages").mkdir()
    script = shutil.copy(
        Path(__file__).parents[1] / "programs" / "fingerprint_own_global.py",
        tmp_path / "site-packages",
    )
    assert len({run_program(script, k).stdout for k in "ab"}) == 2
