"""Runs scripts in new processes that are forked from one which has done the slow imports."""

import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


class WarmParent:
    def __init__(self, *modules, seed=0):
        self.process = subprocess.Popen(
            [sys.executable, __file__, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONHASHSEED": str(seed), "OMP_NUM_THREADS": "1"},
        )

    def run(self, script, *arguments, check=True, **environment):
        """The script runs as __main__, in its own folder."""
        request = [str(script), list(map(str, arguments)), environment]
        print(json.dumps(request), file=self.process.stdin, flush=True)
        status = int(self.process.stdout.readline())
        streams = (Path(f"{script}.{name}").read_text() for name in ("out", "err"))
        done = Finished(status, *streams)
        assert not check or status == 0, done.stdout + done.stderr
        return done

    def close(self):
        self.process.communicate(timeout=60)


def _run(script, arguments, environment):
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{script}.{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    signal.alarm(300)
    folder = os.path.dirname(script)
    os.chdir(folder)
    os.environ.update(environment)
    sys.path[:0] = [folder, os.path.join(folder, "site-packages")]
    sys.argv[:], sys.dont_write_bytecode = [script, *arguments], True
    status = 1
    try:
        runpy.run_path(script, run_name="__main__")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _serve():
    for name in sys.argv[1:]:
        importlib.import_module(name)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
