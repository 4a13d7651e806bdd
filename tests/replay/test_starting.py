"""A new process, with empty caches and no compiler, runs stored frames without Dynamo."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from compiled_pickle import keep_kernels, save_kernels
from replay_scenarios import SCENARIOS

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

START = Path(__file__).parents[1] / "programs" / "replay" / "start.py"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios")
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        torch.compiler.reset()
        model = scenario.compile(scenario.make())
        if number % 2:  # the flag may come before or after the run
            keep_kernels(model, skip_tracing=True)
        with scenario.mode():
            scenario.use(model)
        save_kernels(model, folder / f"{name}.kernels", skip_tracing=True)
        kept = model if number % 2 else keep_kernels(model, skip_tracing=True)
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(kept))
    torch.compiler.reset()
    empty = {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, START, folder, str(torch.get_num_threads())],
        env=os.environ | empty,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("way", ["file", "pickle"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_it_starts_without_tracing(name, way, started):
    report, log = started
    assert report.get(f"{name} from a {way}") == {
        "is_right": True,
        "is_compiled": True,
        "has_imported": SCENARIOS[name].needs_dynamo,
        "has_traced": False,
    }, log
