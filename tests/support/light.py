"""Code that a process can import without importing Dynamo."""

import torch

runs = []


class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x * self.weight


def probe(x):
    return x + 1


def backend(graph, inputs):
    return lambda *args: runs.append(None) or graph.forward(*args)
