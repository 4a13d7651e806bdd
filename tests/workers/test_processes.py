"""Spawned workers, what a run that is stopped leaves behind, and how often a graph is built."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sharing

pytestmark = pytest.mark.datasets

PROGRAM = Path(__file__).parents[1] / "programs" / "shared_weights.py"


def test_spawned_workers_map_one_file(fork_program):
    found = json.loads(fork_program(PROGRAM, "spawned", parent="later").stdout)
    assert found == {"first": [0, 0], "how": ["file", "file"], "checked": [True, True]}


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_gone(process):
    try:
        return "zombie" in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return True


@pytest.mark.parametrize("stop", ["Ctrl-C", "kill a worker", "kill the parent"])
def test_nothing_is_left_behind(tmp_path, tmp_path_factory, stop):
    temporary = tmp_path_factory.mktemp("t")
    parent = subprocess.Popen(
        [sys.executable, PROGRAM, "hanging"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    lists = Path(f"/proc/{parent.pid}/task").glob("*/children")
    children = [child for each in lists for child in each.read_text().split()]
    files = sharing.open_ram_files(parent.pid)
    assert files and {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}

    if stop == "Ctrl-C":
        os.killpg(parent.pid, signal.SIGINT)
    elif stop == "kill a worker":
        os.kill(int(next(tmp_path.glob("*.pid")).stem), signal.SIGKILL)
    else:
        parent.kill()
    output = parent.communicate(timeout=240)[0]
    wait_for(lambda: all(map(is_gone, children)))
    assert stop == "kill the parent" or json.loads(output)["open"] == 0
    assert not [path for path in temporary.rglob("*") if path.is_file()]


@pytest.mark.inductor
@pytest.mark.since((2, 13))
def test_a_graph_is_built_once_and_not_at_all_if_the_parent_has_it(run_program, tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(
        f'#!/bin/sh\necho "$*" >>"$COMPILER_LOG"\nexec {shutil.which("g++")} "$@"\n'
    )
    compiler.chmod(0o755)

    quick = {"TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    found = json.loads(run_program(PROGRAM, "compiling", CXX=str(compiler), **quick).stdout)
    assert len({total for run in found.values() for total in run["total"]}) == 1

    def counts(name):
        log = tmp_path / f"{name}.log"
        builds = log.read_text().count(" -o ") if log.exists() else 0
        return sum(found[name]["built"]), sum(found[name]["found"]), builds

    built, cached, builds = counts("one")
    assert (built, cached) == (1, 0) and builds
    assert counts("four") == (1, 3, builds)
    assert counts("warm") == (0, 4, 0)
