"""Ways to compile and call a model, each of which must start without tracing.

Every model notes in `RAN_EAGERLY` if it does.
"""

import collections
import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

RAN_EAGERLY = []
Pair = collections.namedtuple("Pair", ["first", "rest"])


def note(name):
    if not torch.compiler.is_compiling():
        RAN_EAGERLY.append(name)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        note("block")
        return self.linear(x).relu()


class AddOne(nn.Module):
    def forward(self, x):
        return x + 1


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block(), Block()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


@dataclasses.dataclass
class Result:
    pair: Pair
    parts: dict
    dtype: torch.dtype


def structured(x, /, seen, *others, scale=2, **named):
    note("structured")
    x.add_(1)
    seen.append(x.shape[0])
    named["y"].mul_(x.sum())
    parts = collections.OrderedDict(view=x[1:], same=x, scale=scale, top=x.max(0))
    return Result(Pair(others[0] * torch.tensor([1.0, 2.0, 3.0, 4.0]), [None]), parts, x.dtype)


class Cache:
    def __init__(self):
        self.keys, self.values = torch.zeros(8, 4), torch.zeros(8, 4)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, cache, position):
        note("decoder")
        cache.keys.index_copy_(0, position, self.linear(x))
        cache.values.index_copy_(0, position, x)
        return x @ cache.keys.T @ cache.values


def _decode(model):
    cache, x = Cache(), torch.full((1, 4), 0.25)
    return [x := model(x, cache, torch.tensor([step])) for step in range(4)], cache


class Branching(Block):
    def forward(self, x):
        x = super().forward(x)
        if x[0, 0] >= 0:
            note("branch")
            return self.linear(x).relu()
        return x


class Nested(Block):
    """Its graph break is in a callee, so Dynamo must be there to step in."""

    def __init__(self):
        super().__init__()
        self.inner = Branching()

    def forward(self, x):
        return self.inner(super().forward(x))


def rows(*counts):
    return lambda model: [model(torch.linspace(-1, 1, 4 * n).view(n, 4).clone()) for n in counts]


def _mutate(function):
    x, y, seen = torch.ones(3, 4), torch.ones(2, 3), []
    result = function(x, seen, torch.ones(4), y=y)
    x.mul_(3)
    return result, x, y, seen, x._version > 1, result.parts["same"] is x


class Trained(Block):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        hidden = self.norm(super().forward(x)).tanh()
        return hidden[1:], hidden.t(), (hidden * 2).sum(), hidden.argmax()


def _train(model, rounds=1):
    """Takes gradients once, or again with `retain_graph`. The buffers are then put back."""
    state, found = copy.deepcopy(model.state_dict()), []
    x = torch.linspace(-1, 1, 12).view(3, 4).clone().requires_grad_()
    outputs = model(x)
    loss = outputs[0].square().sum() + outputs[1][0].sum() + outputs[2]
    for left in reversed(range(rounds)):
        found += torch.autograd.grad(loss, [x, *model.parameters()], retain_graph=left > 0)
    found += [*outputs, copy.deepcopy(list(model.buffers()))]
    model.load_state_dict(state)
    return found


def _double(module, inputs, output):
    return output * 2


def _with_a_hook():
    model = Stack()
    with mock.patch.object(RemovableHandle, "next_id", 0):  # as in a process with no other hooks
        model.blocks[0].register_forward_hook(_double)
    return model


def _in_place(model):
    model.compile()
    return model


def _by_blocks(model):
    model.blocks = nn.ModuleList(map(torch.compile, model.blocks))
    return model


def _blocks_in_place(model):
    for block in model.blocks:
        block.compile()
    return model


def _forward(model):
    model.forward = torch.compile(model.forward)
    return model


class Scenario(NamedTuple):
    make: Callable
    compile: Callable = torch.compile
    use: Callable = rows(2)
    use_later: Callable | None = None  # with inputs that the saved model has not seen
    mode: Callable = torch.no_grad
    needs_dynamo: bool = False


SCENARIOS = {
    "whole": Scenario(Block),
    "built in": Scenario(lambda: nn.Sequential(Block())),
    "a hook on a child": Scenario(_with_a_hook),
    "in place": Scenario(Block, _in_place),
    "forward": Scenario(Block, _forward),
    "by blocks": Scenario(Stack, _by_blocks),
    "blocks in place": Scenario(Stack, _blocks_in_place),
    "inference mode": Scenario(Block, mode=torch.inference_mode),
    "several shapes": Scenario(Block, lambda m: torch.compile(m, dynamic=False), rows(2, 1, 2)),
    "dynamic": Scenario(Block, use=rows(2, 3), use_later=rows(7, 2, 50)),
    "function": Scenario(lambda: structured, use=_mutate),
    "static cache": Scenario(Decoder, use=_decode),
    "training": Scenario(
        Trained, use=_train, use_later=lambda model: _train(model, 3), mode=torch.enable_grad
    ),
    "graph break": Scenario(Branching),
    "graph break in a callee": Scenario(Nested, needs_dynamo=True),
}
