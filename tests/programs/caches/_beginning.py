import contextvars
import dataclasses
import functools
import os
import threading

import torch
from torch import nn


def linear(weight):
    model = nn.Linear(1, 1, bias=False)
    model.weight.data.fill_(weight)
    return model


def run(model, x):
    return model(torch.tensor([float(x)])).item()


def between():
    pass
