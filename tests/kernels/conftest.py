import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from compiled_pickle import _cli
from compiled_pickle._kernels import serving
from warm_parent import WarmParent

PROGRAMS = Path(__file__).parents[1] / "programs"


class Steps:
    """Runs a function of one program in a new process, which shares `folder` with the others."""

    def __init__(self, program, folder, parent):
        self.program, self.folder, self.parent = Path(shutil.copy(program, folder)), folder, parent

    def run(self, step, *, is_fresh=False, check=True, **environment):
        """Returns what it wrote to stderr. Unless it is fresh, it has Inductor imported already."""
        if not is_fresh:
            done = self.parent().run(self.program, self.folder, step, check=check, **environment)
            return done.stderr
        done = subprocess.run(
            [sys.executable, self.program, self.folder, step],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stderr

    def warm(self, step, home=None, **options):
        """With no compiler, and with its caches and temporary files in `home` or a new folder."""
        home = home or Path(tempfile.mkdtemp(dir=self.folder))
        empty = {"PATH": "", "TMPDIR": str(home), "TORCHINDUCTOR_CACHE_DIR": str(home / "cache")}
        return self.run(step, **empty | options)


@pytest.fixture(scope="session")
def steps_of(tmp_path_factory):
    parent = functools.cache(lambda: WarmParent("compiled_pickle", "kernel_imports"))
    yield lambda name: Steps(PROGRAMS / name, tmp_path_factory.mktemp("steps"), parent)
    if parent.cache_info().currsize:
        parent().close()


@pytest.fixture
def inspect(capsys):
    def report(path):
        assert _cli.main(["inspect", "--json", str(path)]) == 0
        return json.loads(capsys.readouterr().out)

    return report


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(serving, "_said", set())
