import importlib
import itertools
import sys
import textwrap

import pytest

_numbers = itertools.count()


@pytest.fixture
def rows(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"x": [1.0, 2.0]}).save_to_disk(tmp_path / "rows")
    return datasets.load_from_disk(str(tmp_path / "rows"))


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """Writes a module under a new name, and returns the name."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(source, name=None):
        names.append(name or f"helper_{next(_numbers)}")
        (tmp_path / f"{names[-1]}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return names[-1]

    yield write
    for name in names:
        sys.modules.pop(name, None)
