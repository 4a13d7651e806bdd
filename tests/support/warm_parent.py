"""Runs scripts in new processes that are forked from one which has done the slow imports."""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

#: The parents that test files share, with their hash seeds and their imports in order. Forks of
#: one parent have the same addresses and seeds, so a result that must be the same in every
#: process is compared between two parents.
SHARED = {
    "stock": (1, "warm_up", "cache_driver"),
    "first": (1, "compiled_pickle", "warm_up", "cache_driver"),
    "later": (2, "cache_driver", "compiled_pickle", "warm_up"),
}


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

    def run(self, script, *arguments, check=True, folder=None, **environment):
        """The script runs as __main__, in `folder` or its own, where its output is kept too."""
        output = Path(folder or Path(script).parent, Path(script).name)
        request = [str(script), str(output), list(map(str, arguments)), environment]
        print(json.dumps(request), file=self.process.stdin, flush=True)
        status = int(self.process.stdout.readline())
        streams = (Path(f"{output}.{name}").read_text() for name in ("out", "err"))
        done = Finished(status, *streams)
        assert not check or status == 0, done.stdout + done.stderr
        return done

    def close(self):
        self.process.communicate(timeout=60)


@functools.cache
def lasting(*modules, seed=0):
    """A parent that is started once, and lives as long as this process."""
    parent = WarmParent(*modules, seed=seed)
    atexit.register(parent.close)
    return parent


def shared(name):
    seed, *modules = SHARED[name]
    return lasting(*modules, seed=seed)


def _run(script, output, arguments, environment):
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{output}.{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    signal.alarm(300)
    os.chdir(os.path.dirname(output))
    os.environ.update(environment)
    # Stored rows serve any data set, so programs in different folders must not share them.
    os.environ["HF_DATASETS_CACHE"] = environment.get("HF_DATASETS_CACHE", f"{os.getcwd()}.rows")
    if "datasets" in sys.modules:  # it is read on import
        sys.modules["datasets"].config.HF_DATASETS_CACHE = Path(os.environ["HF_DATASETS_CACHE"])
    folder = os.path.dirname(script)
    sys.path[:0] = [folder, os.path.join(folder, "site-packages")]
    sys.argv[:], sys.dont_write_bytecode = [script, *arguments], True
    status = 1
    try:
        runpy.run_path(script, run_name="__main__")
        threading._shutdown()  # the first step of a normal exit, which stops executors' workers
        status = 0
    except SystemExit as stop:
        if isinstance(stop.code, str):
            traceback.print_exc()
        else:
            status = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _serve():
    for name in sys.argv[1:]:
        importlib.import_module(name)
    gc.freeze()  # or each child's collector would write to, and so copy, the whole heap
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
