"""Runs what Dynamo traced in another process, for as long as its guards hold here.

A *frame* is Dynamo's rewritten bytecode for one function and one kind of input, with the compiled
graph that it calls and its guards. `tracing/` captures frames while Dynamo compiles them.
"""

import logging

FEATURE = "skip_tracing"
NOT_STORED = "no frame is stored for this code and these torch.compile arguments"

log = logging.getLogger("compiled_pickle.skip_tracing")


class UnsupportedError(Exception):
    """Says what a frame depends on that cannot be stored or checked. Such a frame is traced."""
