"""Prints digests of pickles that hold nothing compiled: "stock" or "imported"."""

import collections
import copy
import hashlib
import io
import pickle
import sys

if sys.argv[1] != "stock":
    import compiled_pickle  # noqa: F401
import cloudpickle
import dill
import numpy
import torch
import shapes

torch.compile(shapes.scale, backend="eager")(shapes.X)
torch.manual_seed(0)
namespace = {"__name__": "data", "__import_me": 1, "n_1234567890_c0": 2}
values = [
    [1, "a", {2.0}, collections.OrderedDict(a=1), namespace, numpy.arange(3)],
    [shapes.scale, shapes.Net, len, torch.nn.ReLU(), shapes.Scaler.halve],
]
data = [pickle.dumps(values, protocol) for protocol in range(6)]
data.append(pickle.dumps(torch.optim.Adam._init_group))  # which Dynamo has disabled
data += [pickle._dumps(values), dill.dumps(values), cloudpickle.dumps(values)]
data += [dill.dumps(shapes.plus_one(shapes.scale)), cloudpickle.dumps(lambda: torch.ones(1))]
file = io.BytesIO()
torch.save([shapes.Net(), torch.nn.LSTM(2, 2)], file)
import zipfile

archive = zipfile.ZipFile(file)
data.append(archive.read(archive.namelist()[0]))
print([hashlib.sha1(each).hexdigest() for each in data])
function = shapes.plus_one(shapes.scale)
assert copy.deepcopy(function) is function
