"""A model that depends on every kind of thing that Dynamo traces. The differential test edits it."""

import abc
import collections
import dataclasses
import enum
import importlib.util
import math
import os

import acme_layers
import torch
from torch import nn
from torch.nn import functional as F

SCALE = 1.25
TABLE = {"a": 0.5, "b": (1.5, 2.5)}
REGISTRY = {}
Pair = collections.namedtuple("Pair", ["left", "right"], defaults=[0.75])


class Mode(enum.Enum):
    SOFT = 0.5
    HARD = 3.5

    def doubled(self):
        return self.value * 2


class Marked(abc.ABC):  # noqa: B024
    pass


@dataclasses.dataclass
class Options:
    bias: float = 0.125
    power: int = 2


@dataclasses.dataclass
class Output:
    value: torch.Tensor
    is_compiled: bool
    level: int = 7


class Counter:
    __slots__ = ("start",)

    def __init__(self, start):
        self.start = start + 1

    def __call__(self, x):
        return x + self.start

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index + 4

    def __radd__(self, other):
        return other + 6


def helper(x, times=1.5, *, plus=0.5):
    return x * times + plus + abs(-2) + math.sqrt(4)


def make_adder(amount):
    amounts = [amount, 0.5]

    def add(x):
        return x + amount + amounts[1]

    return add


def optional(model):
    try:
        return TABLE["missing"]
    except KeyError:
        try:
            return model.unset
        except AttributeError:
            return 0.5


def terms(x):
    yield x * 0.25
    yield x * 0.75


add_some = make_adder(0.375)


class Block(acme_layers.Base):
    rate = 1.125

    def forward(self, x):
        return super().forward(x) * self.rate + super().weights[1][0]

    @property
    def width(self):
        return 1.75

    @staticmethod
    def fixed(x):
        return x - 0.5

    @classmethod
    def by_class(cls, x):
        return x * cls.rate + 1

    def step_named(self, x):
        return x * 1.375


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.layers = nn.ModuleList([nn.LayerNorm(4, eps=0.5), nn.LeakyReLU(0.25)])
        self.dropout = nn.Dropout(1.0)
        self.register_buffer("mask", torch.full((4,), 0.5))
        self.options, self.mode, self.counter = Options(), Mode.SOFT, Counter(2)
        self.kind, self.sizes, self.act = "named", [1, 2], lambda x: x * 0.875

    def forward(self, x, y, flag=True, extra=0.5):
        y.mul_(2)
        x = self.block(x) + y + extra
        for layer in self.layers:
            x = layer(x) + x
        x = self.block.by_class(self.block.fixed(x)) * self.block.width + self.dropout(x)
        x = getattr(self.block, "step_" + self.kind)(self.block.finish(x))
        x = helper(add_some(x)) * SCALE + TABLE["a"] + TABLE["b"][1] + self.mask
        x = self.counter(x) + len(self.counter) + self.counter[1] + Counter(3).start
        x = x + self.options.bias**self.options.power + Options().bias + Pair(1).right
        x = x * self.mode.value + Mode.HARD.doubled() + sum(self.sizes) + sum(terms(x))
        x = F.gelu(self.act(x)) + F.relu(x - 300) + x.sigmoid() + torch.tanh(x / 100)
        x = x + getattr(self, "absent", 1) + isinstance(self.options, Marked) + (1 + self.counter)
        x = x + (3 if os.getenv("REPLAY_TEST") else 1) + torch.distributed.is_initialized()
        x = x + optional(self) + hasattr(acme_layers, "NEW") + (Options in REGISTRY)
        x = x + (importlib.util.find_spec("replay_plugin") is None)
        return Output(x if flag else -x, torch.compiler.is_compiling())
