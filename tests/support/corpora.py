"""Small data sets on disk, and a transform whose calls a test can see."""

import logging
import os
import uuid

import datasets
import torch

torch.manual_seed(0)
MODEL = torch.nn.Linear(1, 2).requires_grad_(False)


def saved(numbers, **columns):
    os.mkdir(folder := uuid.uuid4().hex)
    rows = datasets.Dataset.from_dict({"n": list(numbers), **columns})
    return rows.flatten_indices(cache_file_name=f"{folder}/rows.arrow")


def vectors(numbers):
    """Logging is no effect that a cache keeps, so it shows which rows were computed."""
    logging.getLogger("computed").warning("%s", [int(n) for n in numbers])
    return [MODEL(torch.tensor([float(n)])).tolist() for n in numbers]


def embed(batch):
    return {"y": vectors(batch["n"])}


def embed_row(row):
    return {"y": vectors([row["n"]])[0]}


def expected(numbers):
    return [MODEL(torch.tensor([float(n)])).tolist() for n in numbers]
