"""Prints Datasets' hashes of values without torch, importing the package "before", "after" or not."""

import sys

if sys.argv[1] == "before":
    import compiled_pickle
import dataclasses
import datasets
import numpy
import re
import threading
import torch
from datasets.fingerprint import Hasher

if sys.argv[1] == "after":
    import compiled_pickle  # noqa: F401


@dataclasses.dataclass
class Settings:
    size: int


settings, pattern = Settings(3), re.compile("a")


def clean(row):
    return Settings, settings, pattern, numpy.ones(2), eval("row")


data = datasets.Dataset.from_dict({"text": ["a"]})
values = [clean, settings, {"b": {1, 2}, "a": threading.Lock()}, data.features, numpy.arange(3)]
print(
    [Hasher.hash(value) for value in values],
    data._fingerprint,
    data.map(lambda row: row)._fingerprint,
)
assert (len(Hasher.hash(torch.ones(1))) == 32) == (sys.argv[1] != "stock")
