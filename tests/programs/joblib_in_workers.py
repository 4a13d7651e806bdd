"""Prints a cached function's results in joblib's default workers and here, and how often it ran."""

import os

import compiled_pickle  # noqa: F401
import joblib
import torch

model = torch.nn.Linear(1, 1, bias=False)


@joblib.Memory("cache", verbose=0).cache
def score(x):
    with open("calls", "a") as calls:
        calls.write(".")
    return model(torch.tensor([x])).item()


for weight, order in ((1.0, (2, 1)), (5.0, (1, 2))):
    torch.nn.init.constant_(model.weight, weight)
    for jobs in order:
        results = joblib.Parallel(jobs)(joblib.delayed(score)(x) for x in (2.0, 3.0))
        print(results, os.path.getsize("calls"))
