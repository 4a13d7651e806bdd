"""One of two ranks, each with a seed of its own. Prints its rows, and whether it computed them."""

import json
import os

import compiled_pickle  # noqa: F401
import datasets
import torch
import torch.distributed as dist
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
rank = dist.get_rank()
torch.manual_seed(rank)
rows, computed, found = datasets.load_from_disk("rows"), 0, []


def sample(row):
    global computed
    computed += 1
    return torch.rand((), device=accelerator.device) < 0.5 and "LOCAL_RANK" in os.environ


def noise(row):
    global computed
    computed += 1
    return torch.rand(()) < 0.5 + int(os.environ["LOCAL_RANK"])


def note(kept):
    global computed
    found.append([list(kept["x"]), computed > 0])
    computed = 0


with accelerator.main_process_first():
    note(rows.filter(sample))
if rank > 0:
    dist.barrier()
note(rows.filter(noise))
if rank == 0:
    dist.barrier()
with accelerator.main_process_first():
    note(rows.filter(lambda row: torch.tensor(row["x"]) % 2 == accelerator.process_index))
note(rows.filter(lambda row: torch.tensor(row["x"]) % 2 == int(os.environ["RANK"])))
with open(f"rank {rank}.json", "w") as file:
    json.dump(found, file)
accelerator.end_training()
