"""Counts the edits that `skip_tracing` and `torch.compiler.precompile` answer wrongly.

python tests/benchmarks/stale_results.py [FAMILY...]

It needs torch 2.16. The edits are those of tests/replay/test_families.py. Each is made after the
load, in a process that has compiled nothing, and counts only if it changes eager's result.
"""

import collections
import json
import sys
import tempfile
from pathlib import Path

from harness import child_arguments, in_new_process, print_table
from skip_tracing import FILES, loaded, precompile

sys.path.append(str(Path(__file__).parents[1] / "support"))

FAMILIES = ["MLP", "CNN", "nn.TransformerEncoder", "BERT"]
OUTCOMES = ["right", "raises", "wrong"]
STARTS = ["skip_tracing", "precompile"]


def prepare(name, folder, start):
    import torch
    from replay_families import build

    model, inputs = build(name)
    torch.set_grad_enabled(False)
    if start == "precompile":
        precompile(model, inputs, folder)
        return
    import compiled_pickle

    compiled = torch.compile(model)
    compiled(**inputs)
    compiled_pickle.save_kernels(compiled, Path(folder, *FILES[start]), skip_tracing=True)


def count(name, folder, start):
    import replay_edits as edits
    import torch
    import torch._dynamo
    from replay_families import build

    model, inputs = build(name)
    torch.set_grad_enabled(False)
    served = loaded(start, model, folder)
    if start == "skip_tracing":
        served = served.forward  # a patch on nn.Module would act on the wrapper too
        torch._dynamo.config.recompile_limit = 0  # a call that is not served is then eager
    run = lambda function: edits.outcome(lambda: function(**inputs))
    original, counts = run(model), collections.Counter()
    assert edits.is_same(run(served), original)
    for _, edit in [*edits.patches(lambda: run(model)), *edits.model_edits(model)]:
        with edit:
            found, expected = run(served), run(model)
        if isinstance(expected, str) or edits.is_same(expected, original):
            continue
        is_right = edits.is_same(found, expected)
        counts["right" if is_right else "raises" if isinstance(found, str) else "wrong"] += 1
    return [counts[outcome] for outcome in OUTCOMES]


def main():
    rows = []
    for name in sys.argv[1:] or FAMILIES:
        rows.append([name])
        with tempfile.TemporaryDirectory() as folder:
            for start in STARTS:
                in_new_process(__file__, "prepare", name, folder, start)
                rows[-1] += map(str, in_new_process(__file__, "count", name, folder, start))
    print_table(["Family", *(f"{start}: {each}" for start in STARTS for each in OUTCOMES)], rows)


if __name__ == "__main__":
    if arguments := child_arguments():
        print(json.dumps({"prepare": prepare, "count": count}[arguments[0]](*arguments[1:])))
    else:
        main()
