"""Runs job.py twice at the same time, with different values of SCALE."""

import os
import runpy
import sys

child = os.fork()
os.environ["SCALE"] = "1" if child else "2"
runpy.run_path("job.py", run_name="__main__")
if not child:
    sys.stdout.flush()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
