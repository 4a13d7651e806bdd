"""Maps in forked workers after Inductor has run parallel kernels in the parent."""

import compiled_pickle  # noqa: F401
import torch
import transforms


@torch.compile
def kernel(x):
    return (x.sin() + 1).sum(), torch.compiler.is_compiling()


def transform(row):
    total, compiled = kernel(torch.ones(2_000_000) * row["n"])
    other = kernel(torch.ones(2_000_000, dtype=torch.float64))[1]
    return {"total": total.item(), "compiled": compiled and other}


torch.set_num_threads(2)
expected = kernel(torch.ones(2_000_000))[0].item()
mapped = transforms.rows().map(transform, num_proc=2)
assert list(mapped["compiled"]) == [True, True] and mapped[0]["total"] == expected
