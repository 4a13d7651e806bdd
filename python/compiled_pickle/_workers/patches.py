"""The patches that let the workers of `num_proc` share weights and kernels."""

from .._caches.patches import DATASETS_MODULE
from .._patching import Patch, Table

WORKER = "a process first runs a job of `num_proc`"

TABLE: Table = {
    "workers": [
        Patch(
            "multiprocess.pool:Pool.__init__",
            "Finds the weights that the workers of `num_proc` can share",
            wrap="pools:start_pool",
            after=DATASETS_MODULE,
        ),
        Patch(
            "torch:_TorchCompileInductorWrapper.__call__",
            "Lets one worker build a graph, and the others take it from Inductor's cache",
            wrap="build_locks:compile_in_turn",
            event=WORKER,
            fails_safe=True,
        ),
    ],
}
