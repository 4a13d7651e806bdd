"""Stands for an installed library. The differential test edits it as an upgrade would."""

import functools

import torch

SETTINGS = {"gain": 1.5, "steps": [2, 3]}


def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * factor

        return wrapper

    return decorate


@functools.cache
def offset(size):
    return size / 8


class Base(torch.nn.Module):
    shift = 0.25
    weights = (1.5, [2.5])

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    @scaled(0.5)
    def forward(self, x):
        return self.linear(x) * SETTINGS["gain"] + self.shift + offset(x.shape[1])

    def finish(self, x):
        for step in SETTINGS["steps"]:
            x = x + step
        return x
