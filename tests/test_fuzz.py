"""A short, seeded run of tests/fuzz.py, and what longer runs have found."""

import subprocess
import sys

import fuzz


def test_a_short_run_finds_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, fuzz.__file__, "300"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2700 inputs, 0 findings" in done.stdout
