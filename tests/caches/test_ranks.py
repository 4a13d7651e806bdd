import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.ecosystem


def test_a_rank_that_waited_gets_the_first_ranks_rows_unless_it_asks_for_its_own(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"x": range(40)}).save_to_disk(tmp_path / "rows")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    script = Path(__file__).parents[1] / "programs" / "two_ranks.py"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, script], cwd=tmp_path, env=environment, check=True, timeout=300)
    first, second = (json.loads((tmp_path / f"rank {rank}.json").read_text()) for rank in (0, 1))
    for (rows, has_computed), theirs in zip(first[:2], second[:2], strict=True):
        assert has_computed and 0 < len(rows) < 40 and theirs == [rows, False]
    for rank, found in enumerate((first, second)):
        assert [rows for rows, _ in found[2:]] == [list(range(rank, 40, 2))] * 2
