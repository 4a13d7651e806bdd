"""Functions that lead to code which Dynamo's graph only names. $EDIT edits that code."""

import os

import torch
from torch.utils.checkpoint import checkpoint

GAIN = int(os.environ.get("EDIT", "1"))


@torch.library.custom_op("kernel_extensions::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)
triple.register_autograd(lambda context, gradient: gradient * GAIN)

DTYPE = torch.float32 if GAIN == 1 else torch.float64


@torch.library.custom_op("kernel_extensions::convert", mutates_args=())
def convert(x: torch.Tensor) -> torch.Tensor:
    return x.to(DTYPE, copy=True)


convert.register_fake(lambda x: torch.empty_like(x, dtype=DTYPE))

library = torch.library.Library("kernel_extensions", "FRAGMENT")
library.define("amplify(Tensor x) -> Tensor")
library.impl("amplify", lambda x: x * GAIN, "CompositeImplicitAutograd")


@torch.compiler.allow_in_graph
def amplify(x):
    return x * GAIN


@torch.compiler.allow_in_graph
def amplify_with(operator, x):
    return operator(x) * GAIN


class Amplifying(torch.Tensor):
    """Its sine is a plain tensor, amplified."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

    def __init__(self, inner):
        self.inner = inner

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(members, *_):
        return Amplifying(members["inner"])

    def __repr__(self):
        return "Amplifying()"

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        result = operator(args[0].inner, *args[1:], **kwargs or {})
        return result * GAIN if operator is torch.ops.aten.sin.default else Amplifying(result)


def backward_formula(x):
    return triple(x).sin(), torch.compiler.is_compiling()


def output_dtype(x):
    return convert(x).sin(), torch.compiler.is_compiling()


def decomposition(x):
    return torch.ops.kernel_extensions.amplify(x).sin(), torch.compiler.is_compiling()


def inner_graph(x):
    y = checkpoint(lambda y: amplify(y).sin(), x, use_reentrant=False)
    return y, torch.compiler.is_compiling()


def given_operator(x):
    y = checkpoint(lambda y: amplify_with(torch.ops.aten.cos.default, y), x, use_reentrant=False)
    return y, torch.compiler.is_compiling()


def subclass(x):
    return x.sin(), torch.compiler.is_compiling()


FUNCTIONS = backward_formula, output_dtype, decomposition, inner_graph, given_operator, subclass
if "ALL_EXTENSIONS" not in os.environ:
    FUNCTIONS = (decomposition,)


def check_all(compiled):
    for eager, function in zip(FUNCTIONS, compiled, strict=True):
        x = torch.ones(4, requires_grad=eager is backward_formula)
        outputs = [f(Amplifying(x) if eager is subclass else x) for f in (function, eager)]
        assert outputs[0][1], eager
        torch.testing.assert_close(outputs[0][0], outputs[1][0])
        if x.requires_grad:
            torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y, _ in outputs))
