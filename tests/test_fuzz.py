"""A short, seeded run of tests/fuzz.py, and what longer runs have found."""

import struct
import subprocess
import sys

import fuzz
import pytest
from compiled_pickle import _cli


@pytest.mark.parametrize("rounds", [100, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_a_short_run_finds_nothing(tmp_path, rounds):
    done = subprocess.run(
        [sys.executable, fuzz.__file__, str(rounds)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{rounds * 10} inputs, 0 findings" in done.stdout


def test_an_archive_whose_members_lie_before_its_start(tmp_path, capsys):
    data = fuzz.zipped(b"N.")
    (tmp_path / "model.pt").write_bytes(data[:-6] + struct.pack("<I", 5000) + data[-2:])
    assert _cli.main(["inspect", str(tmp_path / "model.pt")]) == 1
    assert "the zip archive is truncated or damaged" in capsys.readouterr().err
