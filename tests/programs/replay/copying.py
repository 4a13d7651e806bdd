"""Saves or loads a frame that reads `copyreg`'s table, to which the import of Dynamo adds."""

import copy
import sys

import compiled_pickle
import torch


class Config:
    offset = 1


def add_offset(x):
    return x + copy.copy(config).offset


config = Config()
step, path = sys.argv[1:]
if step == "save":
    compiled = torch.compile(add_offset)
    compiled(torch.ones(4))
    compiled_pickle.save_kernels(compiled, path, skip_tracing=True)
else:
    assert compiled_pickle.load_kernels(add_offset, path)(torch.ones(4)).sum() == 8
