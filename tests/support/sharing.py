"""Transforms that report how their memory reached them. Workers import this module by name."""

import os
import time
from pathlib import Path

import numpy
import torch

#: So many float32 values are large enough to be shared.
COUNT = 1 << 16
REFERENCE = None


def address(value):
    return value.data_ptr() if torch.is_tensor(value) else value.__array_interface__["data"][0]


def how_it_came(value, parents_address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address(value) < end and "memfd:" in line:
            return "file"
    return "inherited" if address(value) == parents_address else "copied"


def open_ram_files(process="self"):
    links = (link for link in Path(f"/proc/{process}/fd").iterdir() if link.exists())
    return [link for link in links if "memfd:compiled_pickle " in os.readlink(link)]


def write(row, values, at):
    """Adds to the values, and reports what they were."""
    first = float(values.reshape(-1)[-1])
    values += 1
    return {"first": first, "how": how_it_came(values, at)}


class Writer:
    def __init__(self, values):
        self.values, self.at = values, address(values)

    def __call__(self, row):
        return write(row, self.values, self.at)


class ComparesWithGlobal(Writer):
    def __call__(self, row):
        return super().__call__(row) | {"reference": float(REFERENCE[-1])}


class Clones(Writer):
    def __getstate__(self):
        return {"values": self.values.clone(), "at": self.at}


class Counts(Writer):
    """Gives each job other values, by writing to the same memory."""

    def __getstate__(self):
        self.values += 10
        return vars(self)


class Grows(Writer):
    def __call__(self, row):
        return {"size": len(self.values.resize_(2 * COUNT))}


class Unmappable(Writer):
    """Loads only if its tensor can be resized."""

    def __setstate__(self, state):
        vars(self).update(state)
        self.values.resize_(2 * COUNT).resize_(COUNT)


def assortment():
    base, array = torch.arange(4.0 * COUNT), numpy.arange(4.0 * COUNT).reshape(-1, 8)
    model = torch.nn.Sequential(torch.nn.Embedding(COUNT, 2), torch.nn.Linear(2, COUNT))
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    small, frozen = torch.arange(6.0), numpy.arange(float(COUNT))
    frozen.flags.writeable = False
    return {
        **{"base": base, "view": base[8::2], "integers": base.view(torch.int32), "model": model},
        **{"array": array, "column": array[:, 1], "from_array": torch.from_numpy(array)},
        **{"small": small, "small_view": small[2:], "frozen": frozen, "empty": torch.empty(0)},
        **{str(d): torch.ones(COUNT).to(d) for d in (torch.bfloat16, torch.bool, torch.complex64)},
        "fortran": numpy.asfortranarray(array),
        "reversed": numpy.arange(float(COUNT))[::-1],
        "swapped": numpy.arange(COUNT, dtype=">i4"),
        "records": numpy.ones(COUNT, dtype=[("a", "i2"), ("b", "f8")]),
        "objects": numpy.array([str(n) for n in range(COUNT // 4)], dtype=object)[1:],
        "masked": numpy.ma.masked_less(numpy.arange(COUNT), 3),
        "sparse": torch.eye(200).to_sparse(),
        "bytes": bytes(4 * COUNT),
    }


def check_assortment(row, found):
    expected = assortment()
    for name in expected.keys() - {"model", "sparse", "bytes"}:
        ours, theirs = found[name], expected[name]
        assert type(ours) is type(theirs) and ours.shape == theirs.shape, name
        assert (ours == theirs).all() and (ours.dtype == theirs.dtype or name == "swapped"), name
    assert found["sparse"].to_dense().equal(torch.eye(200)) and found["bytes"] == expected["bytes"]
    assert found["fortran"].flags.f_contiguous and found["reversed"].flags.c_contiguous
    embedding, linear = found["model"]
    assert linear.weight is embedding.weight and type(linear.weight) is torch.nn.Parameter
    assert linear.weight.requires_grad and not linear.bias.requires_grad
    # A CUDA build refuses backward() after a fork, if the parent has ever called it.
    assert linear.weight.is_leaf and found["model"](torch.tensor([1])).grad_fn is not None
    linear.weight.grad = torch.ones_like(linear.weight)
    torch.optim.SGD([linear.weight], lr=1).step()
    found["base"][8] = found["array"][0, 1] = found["small"][2] = found["frozen"][0] = -1
    assert found["view"][0] == found["column"][0] == found["from_array"][0, 1] == -1
    assert found["small_view"][0] == -1 and found["integers"][8] < 0
    return {"checked": True}


def hang(row, values, folder):
    Path(folder, f"{os.getpid()}.pid").touch()
    time.sleep(300)
