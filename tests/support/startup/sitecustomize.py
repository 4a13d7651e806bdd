"""Every process that the tests start imports this first, as its folder is on PYTHONPATH.

The garbage collector takes a third of the life of a process that imports torch, does a little and
exits. It still runs here, but less often, and it does not search the whole heap at exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
