"""Writes what `dumps` gives for many values to the file that is named."""

import sys
import compiled_pickle
import torch
import pairs
import shapes

STOP, A, B, C = frozenset(["of", "the", "and", "to"]), 1, 2, 3


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.tags = torch.nn.GRU(3, 2), {"x", "y", ("z", frozenset("uvw"))}

    def forward(self, x):
        return self.rnn(x)[0] * A * B * C * ("a" in {"a", "b", "c"}) * len(STOP)


values = [shapes.build(name, backend="eager") for name in shapes.BUILDERS]
values += [torch.compile(Model(), backend="eager"), pairs.Words("abcdef"), torch.ones(2).bfloat16()]
data = compiled_pickle.dumps(values)
values[0](shapes.X)
assert compiled_pickle.dumps(values) == data
with open(sys.argv[1], "wb") as file:
    file.write(data)
