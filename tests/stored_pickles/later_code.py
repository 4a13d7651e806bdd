"""More code that stored files refer to by name. It never changes."""

import torch
from stored_pickles.stored_code import Gain, backend


class Decorated(Gain):
    @torch.compile(backend=backend)
    def forward(self, x):
        return x * self.weight


@torch.no_grad()
@torch.compile(backend=backend)
def under_no_grad(x):
    return x * 3


class Choosing(Gain):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x * self.weight, lambda x: -x, (x,))
