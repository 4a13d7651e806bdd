"""Changes torch as a later release might, imports the package, and prints what came of it.

Each scenario runs in a fork of one process that has imported torch but not the package.
"""

import inspect
import io
import json
import multiprocessing
import os
import pickle
import sys
import textwrap
import warnings

import torch
from torch._dynamo import eval_frame, output_graph

import shapes


def rewrite(module, owner, name, old, new):
    source = textwrap.dedent(inspect.getsource(getattr(owner, name)))
    assert old in source
    exec(
        "from __future__ import annotations\n" + source.replace(old, new), vars(module), found := {}
    )
    setattr(owner, name, found[name])


def a_target_is_gone():
    del torch._utils._get_obj_state


def dynamo_is_rearranged():
    call = eval_frame._TorchDynamoContext.__call__
    eval_frame._TorchDynamoContext.__call__ = lambda self, function: call(self, function)


def a_parameter_is_renamed():
    rewrite(torch._dynamo.pgo, torch._dynamo.pgo, "update_automatic_dynamic", "entry", "seen")


def a_parameter_is_added():
    pgo = torch._dynamo.pgo
    rewrite(pgo, pgo, "update_automatic_dynamic", "    *,\n", "    extra=None, *,\n")
    rewrite(
        pgo,
        pgo,
        "process_automatic_dynamic",
        "tx,\n            name,\n            entry,",
        "tx, name=name, entry=entry, extra=1,",
    )


def our_hook_fails_while_compiling():
    torch.get_num_threads = lambda real=torch.get_num_threads: (
        1 / 0 if "compiled_pickle" in sys._getframe(1).f_globals["__name__"] else real()
    )


def features_are_disabled():
    os.environ["COMPILED_PICKLE_DISABLE"] = "kernels, pickle"


def a_disabled_name_is_wrong():
    os.environ["COMPILED_PICKLE_DISABLE"] = "kernel"


def outcome(name):
    thread_count = torch.get_num_threads
    globals()[name]()
    stock_init = output_graph.OutputGraph.__init__
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        import compiled_pickle

        if name != "dynamo_is_rearranged":
            function = torch.compile(shapes.scale, backend=shapes.counting)
            for rows in (2, 3):
                assert shapes.observe(function, torch.ones(rows))[1] == 1
    torch.get_num_threads = thread_count  # a patch of the user's counts in a fingerprint
    return {
        "warnings": [str(each.message) for each in said if "compiled_pickle" in str(each.message)],
        "off": [
            name
            for name in compiled_pickle._patching.features
            if not compiled_pickle._patching.is_on(name)
        ],
        "watches graphs": output_graph.OutputGraph.__init__ is not stock_init,
        "hooks pickle": hasattr(pickle.Pickler(io.BytesIO()), "reducer_override"),
        "fingerprint": compiled_pickle.fingerprint(torch.nn.ReLU()),
    }


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(sys.argv[1:], pool.map(outcome, sys.argv[1:], 1), strict=True))))
