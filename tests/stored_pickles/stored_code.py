"""The code that the stored files refer to by name. It never changes."""

import torch


def halve(x):
    return x / 2


def backend(graph, inputs):
    RUNS.append(None)
    return graph.forward


RUNS = []


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

    def forward(self, x):
        return x * self.weight

    def other(self, x):
        return x + self.weight


class Reducing(Gain):
    def __reduce__(self):
        return Reducing, ()


def add_one(module, args, output):
    return output + 1


@torch.compile(backend=backend)
def decorated(x):
    return x * 3
