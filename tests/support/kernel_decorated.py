"""Compiled where they are defined, so a pickle refers to them by name alone."""

import torch
from torch import nn


class Decorated(nn.Module):
    @torch.compile
    def forward(self, x):
        return x.exp() * 3, torch.compiler.is_compiling()


@torch.no_grad()
@torch.compile(options={"cpp.dynamic_threads": True})
def total(x):
    return x.sqrt().sum(), torch.compiler.is_compiling()
