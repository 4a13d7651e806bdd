"""Pairs of values whose fingerprints must be equal (SAME) or not (DIFFERENT).

Each entry builds its pair anew, and the same pair in every process.
"""

import collections
import contextvars
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import logging
import pathlib
import random
import re
import tempfile
import threading
import types
import typing
import warnings
import weakref

import numpy as np
import shapes
import torch
from shapes import TORCH, X, add_hook, double_hook, plus_one, scale
from torch import nn

SAME, DIFFERENT = {}, {}


def build(table, name):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return table[name]()


def define(source, filename="script.py", **namespace):
    namespace["__name__"] = "__main__"
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"]


def each(make, *arguments):
    """The pair of make(a) and make(b), from the same seed."""

    def pair():
        values = []
        for argument in arguments:
            torch.manual_seed(0)
            values.append(make(argument))
        return values

    return pair


def edited(template, before, after):
    return each(lambda part: define(template.replace("?", part)), before, after)


def changed(make, change):
    """The pair of a value and an equal one after change(value)."""

    def maybe(wanted):
        value = make()
        if wanted:
            change(value)
        return value

    return each(maybe, False, True)


def pair(*values):
    return lambda: values


def module(**names):
    made = types.ModuleType("steps")
    vars(made).update(names)
    return made


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    @functools.cached_property
    def costly(self):
        return 42


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a


class Ordered:
    def __init__(self, keys):
        self.table = dict.fromkeys(keys)

    def __getstate__(self):
        return self.table

    def __setstate__(self, state):
        self.table = state


class Words(frozenset):
    pass


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: typing.Any
    extra: list[int] | None = None


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


Point = collections.namedtuple("Point", "x y")


def ring(values):
    nodes = [Plain(value=value) for value in values]
    for index, node in enumerate(nodes):
        node.neighbours = {nodes[index - 1], nodes[(index + 1) % len(nodes)]}
    return nodes[0]


def cycle(value):
    items = [value]
    items.append((items, {"again": items}))
    return items


def twice(make, shared):
    first = make()
    return [first, first if shared else make()]


# Code
DIFFERENT |= {
    "bytecode": edited("def f(a, b): return a ? b", "+", "-"),
    "constant": edited("def f(a): return a + ?", "1", "2"),
    "constant's type": edited("def f(a): return a + ?", "1", "1.0"),
    "default": edited("def f(a=?): return a", "1", "2"),
    "keyword default": edited("def f(*, a=?): return a", "1", "2"),
    "argument name": edited("def f(?): return 0", "a", "b"),
    "attribute name": edited("def f(a): return a.?", "sin", "cos"),
    "handler": edited("def f(a):\n try: a()\n except ?: pass", "KeyError", "OSError"),
    "nested function": edited("def f(): return lambda: ?", "1", "2"),
    "closure": each(lambda value: lambda: value, 1, 2),
    "global": edited("k = ?\ndef f(): return k", "1", "2"),
    "global in a comprehension": edited("k = ?\ndef f(a): return [k for _ in a]", "1", "2"),
    "global in a class body": edited("k = ?\ndef f():\n class C: v = k", "1", "2"),
    "global past 256 names": edited(
        "k = ?\ndef f(a): return " + "".join(f"a.n{i}, " for i in range(300)) + "k", "1", "2"
    ),
    "helper's global": edited("k = ?\ndef g(): return k\ndef f(): return g()", "1", "2"),
    "shadowed builtin": edited("len = ?\ndef f(a): return len(a)", "max", "min"),
    "globals()": edited("k = ?\ndef f(name): return globals()[name]", "1", "2"),
    "dated name in globals()": edited("k_20240101 = ?\ndef f(n): return globals()[n]", "1", "2"),
    "eval": edited("k = ?\ndef f(a): return eval('a * k')", "1", "2"),
    "function attribute": edited("def f(): return f.k\nf.k = ?", "1", "2"),
    "module attribute": each(lambda k: define("def f(): return m.k", m=module(k=k)), 1, 2),
    "nested module attribute": each(
        lambda k: define("def f(): return m.n.k", m=module(n=module(k=k))), 1, 2
    ),
    "module passed on": each(
        lambda k: define("def f(n): return getattr(m, n)", m=module(k=k)), 1, 2
    ),
    "method": edited("class C:\n def m(self): return ?\nf = C()", "1", "2"),
    "base class": edited("class B: k = ?\nclass f(B): pass", "1", "2"),
    "property": edited("class f:\n @property\n def p(self): return ?", "1", "2"),
    "static method": edited("class f:\n @staticmethod\n def p(): return ?", "1", "2"),
    "cached function": edited("import functools\n@functools.cache\ndef f(): return ?", "1", "2"),
    "frozenset constant": edited("def f(w): return w in {'a', 'b', ?}", "'c'", "'d'"),
    "library function": pair(np.mean, np.sum),
    "library builtin": pair(torch.sin, torch.cos),
    "library closure": each(lambda kind: torch.autocast("cpu", enabled=kind)(scale), True, False),
    "bound builtin": pair("a".join, "b".join),
    "partial": each(lambda k: functools.partial(scale, factor=k), 1, 2),
    "operator": pair(torch.ops.aten.add.Tensor, torch.ops.aten.mul.Tensor),
}
SAME |= {
    "file name": each(lambda name: define("def f(): return 1", name), "a.py", "b.py"),
    "line numbers and comments": edited("?def f(a):\n ? return a", "", "# note\n\n"),
    "unread global": edited("k = ?\ndef f(a): return a.k", "1", "2"),
    "unread module attribute": each(
        lambda j: define("def f(): return m.k", m=module(k=1, j=j)), 1, 2
    ),
    "frozenset constant": edited("def f(w): return w in {?}", "'a', 'b', 'c'", "'a', 'c', 'b'"),
    "specialised bytecode": changed(
        lambda: define("def f(a): return len(a) + 1"), lambda f: [f("a") for _ in range(200)]
    ),
    "dispatch cache": changed(lambda: functools.singledispatch(scale), lambda f: f(X)),
    "autocast after use": changed(lambda: torch.autocast("cpu")(scale), lambda f: f(X)),
    "no_grad after use": changed(lambda: torch.no_grad()(scale), lambda f: f(X)),
}

# Python values
DIFFERENT |= {
    "filled function cache": changed(lambda: functools.cache(scale), lambda f: f(X)),
    "cached property": changed(Plain, lambda plain: plain.costly),
    "thread-local": changed(threading.local, lambda local: setattr(local, "k", 1)),
    "ContextVar": changed(lambda: contextvars.ContextVar("v"), lambda v: v.set(1)),
    "int and bool": pair(1, True),
    "zeros": pair(0.0, -0.0),
    "big ints": pair(2**80, 2**80 + 1),
    "text and bytes": pair("a", b"a"),
    "surrogates": pair("\ud800", "\ud801"),
    "long text": pair("a" * 5000 + "b", "a" * 5000 + "c"),
    "boundaries": pair(("ab", "c"), ("a", "bc")),
    "nesting": pair([[1], 2], [[1, 2]]),
    "list and tuple": pair([1], (1,)),
    "set and frozenset": pair({1}, frozenset({1})),
    "long list": pair([*range(50_000), 1], [1, *range(50_000)]),
    "dict order": pair({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "moved to the end": changed(
        lambda: collections.OrderedDict(a=1, b=2), lambda d: d.move_to_end("a")
    ),
    "order in a custom state": each(Ordered, "ab", "ba"),
    "default factory": each(collections.defaultdict, int, list),
    "deque": pair(collections.deque([1]), collections.deque([1], maxlen=1)),
    "shared list": each(functools.partial(twice, list), True, False),
    "attribute": each(lambda k: Plain(k=k), 1, 2),
    "attribute named like a mark": each(lambda k: Plain(aot_compile=k), True, False),
    "slot": each(Slotted, 1, 2),
    "dataclass": each(Frozen, 1, 2),
    "named tuple": pair(Point(1, 2), (1, 2)),
    "enum member": pair(Colour.RED, Colour.BLUE),
    "enum value": edited("import enum\nclass E(enum.Enum): A = ?\nf = E.A", "1", "2"),
    "cycle": each(cycle, 1, 2),
    "cycle through sets": each(ring, [1, 2, 3, 4, 5], [1, 2, 4, 3, 5]),
    "regex flags": pair(re.compile("a"), re.compile("a", re.I)),
    "path": pair(pathlib.Path("a"), pathlib.Path("b")),
    "date": pair(datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
    "decimal": pair(decimal.Decimal("1.0"), decimal.Decimal("1.00")),
    "random state": each(random.Random, 1, 2),
    "bytearray": pair(bytearray(b"a"), bytearray(b"b")),
    "mapping proxy": each(lambda k: types.MappingProxyType({"k": k}), 1, 2),
    "dict view": each(lambda k: {"k": k}.values(), 1, 2),
    "weak reference": each(weakref.ref, Plain, Slotted),
    "weak proxy": each(weakref.proxy, scale, add_hook),
}
SAME |= {
    "set order": pair({"of", "the", "and", 1, None}, {None, 1, "and", "the", "of"}),
    "set of tuples": each(lambda s: {(c, frozenset(s)) for c in s}, "abcde", "edcba"),
    "set of objects": each(lambda s: {Plain(k=[c]) for c in s}, "abcde", "edcba"),
    "set subclass": each(Words, "abcde", "edcba"),
    "cycle through sets": each(ring, [1, 2, 3, 4, 5], [1, 5, 4, 3, 2]),
    "attribute order": pair(Plain(a=[1], b=[2]), Plain(b=[2], a=[1])),
    "cycle": each(cycle, 1, 1),
    "lock": changed(lambda: Plain(lock=threading.Lock()), lambda plain: plain.lock.acquire()),
    "logger": each(lambda name: Plain(log=logging.getLogger(name)), "a", "b"),
    "flag combinations": changed(
        lambda: define("import enum\nclass f(enum.Flag): A = 1; B = 2"), lambda f: ~(f.A | f.B)
    ),
    "class after pickling": changed(lambda: define("class C: pass\nf = C()"), copy.copy),
}
_HELD = [1]
for _name, _make in {
    "text": lambda: "".join(["a"] * 2000),
    "tuple": lambda: tuple(range(300)),
    "tuple that holds a list": lambda: tuple([_HELD]),
    "dataclass": lambda: Frozen(1),
    "path": lambda: pathlib.Path("a/b"),
    "fraction": lambda: fractions.Fraction(1, 3),
    "NumPy scalar": lambda: np.float32(1.5),
    "device": lambda: torch.device("cpu"),
}.items():
    SAME[f"shared {_name}"] = each(functools.partial(twice, _make), True, False)


# NumPy
def mapped(array):
    with tempfile.TemporaryFile() as file:
        result = np.memmap(file, array.dtype, "w+", shape=array.shape)
    result[:] = array
    return result


def padded(fill):
    array = np.frombuffer(bytearray([fill]) * 32, np.dtype("u1,f8", align=True))
    array[:] = (1, 2.0)
    array["f0"], array["f1"] = 1, 2.0
    return array


_GRID = np.arange(12.0).reshape(3, 4)
_LARGE = 2_300_001  # of four bytes each: two chunks and a part of a third
DIFFERENT |= {
    "array values": pair(_GRID, _GRID + 1),
    "array shape": pair(_GRID, _GRID.reshape(4, 3)),
    "array dtype": pair(np.zeros(2, "i4"), np.zeros(2, "f4")),
    "array transposed": pair(_GRID[:, :3], _GRID[:, :3].T),
    "array bytes read the other way": pair(_GRID, _GRID.view(">f8")),
    "time unit": pair(np.zeros(2, "M8[s]"), np.zeros(2, "M8[ms]")),
    "field names": pair(np.zeros(2, [("a", "i4")]), np.zeros(2, [("b", "i4")])),
    "string array": pair(np.array(["ab", "c"]), np.array(["a", "bc"])),
    "object array": each(lambda k: np.array([{"k": k}, None]), 1, 2),
    "mask": each(lambda mask: np.ma.array([1, 2], mask=mask), [0, 1], [1, 0]),
    "fill value": each(lambda fill: np.ma.array([1], fill_value=fill), 1, 2),
    "matrix": lambda: (_GRID, np.matrix(_GRID)),
    "long double": pair(np.ones(2, np.longdouble), np.ones(2, np.longdouble) / 3),
    "NumPy scalar": pair(np.float32(1), np.float64(1)),
    "NumPy generator": changed(lambda: np.random.default_rng(0), lambda rng: rng.random()),
    "RandomState": each(np.random.RandomState, 1, 2),
    "ufunc": pair(np.sin, np.cos),
}
SAME |= {
    "array strides": pair(_GRID, np.asfortranarray(_GRID)),
    "array reversed": pair(_GRID[::-1, ::2], _GRID[::-1, ::2].copy()),
    "array broadcast": pair(np.broadcast_to(1.0, (3, 4)), np.ones((3, 4))),
    "array byte order": pair(_GRID, _GRID.astype(">f8")),
    "string array strides": each(
        lambda f: f(np.array(["a", "bc", "d"])[::2]), np.array, np.asarray
    ),
    "large array strides": lambda: (
        np.arange(2 * _LARGE, dtype="i4")[::2],
        2 * np.arange(_LARGE, dtype="i4"),
    ),
    "empty array": pair(np.zeros((0, 3)), np.ones((3, 0)).T),
    "memory map": lambda: (_GRID, mapped(_GRID)),
    "padding between fields": each(padded, 0, 255),
    "object array": each(lambda k: np.array([[k], "a"], dtype=object), 1, 1),
    "mask of nothing": pair(np.ma.array([1, 2]), np.ma.array([1, 2], mask=[0, 0])),
    "fill value once read": changed(lambda: np.ma.array([1]), lambda array: array.fill_value),
    "long double": pair(np.ones(2, np.clongdouble), np.ones(4, np.clongdouble)[::2] * 1),
    "NumPy generator": each(np.random.default_rng, 0, 0),
}


# Tensors
class Tagged(torch.Tensor):
    pass


def tagged(values, tag="a"):
    tensor = values.clone().as_subclass(Tagged)
    tensor.tag = tag
    return tensor


class Wrapping(torch.Tensor):
    def __new__(cls, inner):
        tensor = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def quantized(scale, values=X):
    return torch.quantize_per_tensor(values, scale, 0, torch.quint8)


_COMPLEX = torch.complex(X, X + 1)
_DTYPES = (
    "float16 bfloat16 float64 complex64 int8 uint8 int64 bool float8_e4m3fn float8_e5m2 uint16"
)
for _dtype in filter(None, (getattr(torch, name, None) for name in _DTYPES.split())):
    DIFFERENT[f"{_dtype} values"] = pair((X * 4).to(_dtype), (X * 4 + 2).to(_dtype))
    SAME[f"{_dtype} strides"] = pair((X * 4).to(_dtype).T, (X * 4).T.contiguous().to(_dtype))
for _layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
    DIFFERENT[f"{_layout}"] = each(lambda x, to=_layout: x.to_sparse(layout=to), X, X * 2)
    SAME[f"{_layout}"] = each(lambda x, to=_layout: x.to_sparse(layout=to), X, X.clone())
DIFFERENT |= {
    "last value of many": changed(lambda: torch.zeros(_LARGE), lambda t: t[-1].fill_(1)),
    "write through .data": changed(lambda: nn.Parameter(X.clone()), lambda p: p.data.add_(1)),
    "dtype with the same bytes": pair(X.half(), X.half().view(torch.bfloat16)),
    "shape": pair(X, X.reshape(3, 2)),
    "shape of nothing": pair(torch.empty(0, 2), torch.empty(0, 3)),
    "requires_grad": pair(X, X.clone().requires_grad_()),
    "Parameter": pair(X, nn.Parameter(X, requires_grad=False)),
    "tensor and array": pair(X, X.clone().numpy()),
    "conjugate": pair(_COMPLEX, _COMPLEX.conj()),
    "negative view": pair(_COMPLEX.imag, _COMPLEX.conj().imag),
    "tensor attribute": changed(X.clone, lambda t: setattr(t, "scale", 2)),
    "sparse and dense": lambda: (X, X.to_sparse()),
    "sparse blocks": each(lambda x: x.to_sparse_bsr((1, 1)), X, X * 2),
    "quantized scale": lambda: (quantized(0.25), quantized(0.5, X * 2)),
    "quantized by channel": each(
        lambda s: torch.quantize_per_channel(
            X, X[1, :2] * s, torch.zeros(2).long(), 0, torch.qint8
        ),
        1,
        2,
    ),
    "nested": each(lambda n: torch.nested.nested_tensor([X[0, :n], X[0, n:]]), 1, 2),
    "meta": each(lambda n: torch.empty(n, device="meta"), 1, 2),
    "subclass": lambda: (X, tagged(X)),
    "subclass values": each(tagged, X, X + 1),
    "subclass attribute": each(functools.partial(tagged, X), "a", "b"),
    "wrapper subclass": each(Wrapping, X, X + 1),
    "torch.Generator": each(lambda seed: torch.Generator().manual_seed(seed), 1, 2),
    "storage": pair(X.untyped_storage(), (X + 1).untyped_storage()),
}
SAME |= {
    "view and clone": pair(X[1], X[1].clone()),
    "expanded": pair(torch.ones(1).expand(3, 4), torch.ones(3, 4)),
    "large strides": lambda: (
        torch.arange(2.0 * _LARGE)[::2],
        torch.arange(2.0 * _LARGE)[::2].clone(),
    ),
    "long strided rows": each(
        lambda f: f(torch.arange(2.0 * _LARGE).view(_LARGE, 2).T),
        torch.Tensor.contiguous,
        torch.detach,
    ),
    "conjugate": pair(_COMPLEX.conj(), _COMPLEX.conj().resolve_conj()),
    "negative view": pair(_COMPLEX.conj().imag, -(X + 1)),
    ".grad": changed(lambda: nn.Parameter(X.clone()), lambda p: p.sum().backward()),
    "non-leaf": lambda: (X.clone().requires_grad_(), X.clone().requires_grad_() * 1),
    "uncoalesced": each(lambda i: torch.sparse_coo_tensor([i], [1.0, 1.0], (3,)), [0, 2], [2, 0]),
    "quantized": each(quantized, 0.25, 0.25),
    "meta": each(lambda n: torch.empty(n, device="meta"), 2, 2),
    "subclass": each(tagged, X, X.T.contiguous().T),
    "torch.Generator": each(lambda seed: torch.Generator().manual_seed(seed), 1, 1),
}
if TORCH >= (2, 5):
    _jagged = lambda n: torch.nested.nested_tensor([X[:n], X], layout=torch.jagged)
    DIFFERENT["jagged"], SAME["jagged"] = each(_jagged, 1, 2), each(_jagged, 1, 1)


# Modules
def two_layers():
    first = nn.Linear(3, 3)
    return nn.Sequential(first, copy.deepcopy(first))


def hooked(hooks, make=shapes.Net):
    module = make()
    for hook in hooks:
        module.register_forward_hook(hook)
    return module


def wrapped():
    return torch.compile(shapes.Net(), backend="eager")


def trained(steps, lr=0.1):
    model = shapes.Net()
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for _ in range(steps):
        model(X).sum().backward()
        optimizer.step()
    return optimizer


def run(function):
    with torch.no_grad():
        function(X)


class Scripted(nn.Module):
    def __init__(self, k=1):
        super().__init__()
        self.k, self.linear = k, nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x) * self.k


def weight_normed():
    return nn.utils.weight_norm(nn.Linear(3, 3))


def parametrized():
    return nn.utils.parametrize.register_parametrization(nn.Linear(3, 3), "weight", nn.Tanh())


def nudge(module):
    next(module.parameters()).data.add_(1)


DIFFERENT |= {
    "weight": changed(shapes.Net, nudge),
    "buffer": changed(lambda: nn.BatchNorm1d(3), run),
    "setting": each(nn.Dropout, 0.1, 0.2),
    "train or eval": changed(two_layers, lambda m: m[1].eval()),
    "tied weights": changed(two_layers, lambda m: setattr(m[1], "weight", m[0].weight)),
    "submodule order": each(
        lambda keys: nn.Sequential(collections.OrderedDict((k, nn.ReLU()) for k in keys)),
        "ab",
        "ba",
    ),
    "hook": each(hooked, [], [add_hook]),
    "hook order": each(hooked, [add_hook, double_hook], [double_hook, add_hook]),
    "hook flag": each(
        lambda flag: (m := nn.ReLU(), m.register_forward_hook(add_hook, with_kwargs=flag))[0],
        False,
        True,
    ),
    "hook on the wrapper": each(lambda hooks: hooked(hooks, wrapped), [], [add_hook]),
    "weight_norm": changed(weight_normed, lambda m: m.weight_g.data.add_(1)),
    "parametrized": changed(
        parametrized, lambda m: m.parametrizations.weight.original.data.add_(1)
    ),
    "lazy module": each(nn.LazyLinear, 2, 3),
    "recurrent module": changed(lambda: nn.LSTM(3, 2), nudge),
    "FX graph": each(lambda k: torch.fx.symbolic_trace(Scripted(k)), 1, 2),
    "optimizer setting": each(lambda lr: trained(0, lr), 0.1, 0.2),
    "optimizer state": changed(
        lambda: trained(1), lambda o: next(iter(o.state.values()))["exp_avg"].add_(1)
    ),
}
SAME |= {
    "module after use": changed(shapes.Net, lambda m: m(X).sum().backward()),
    "hook handle ids": each(hooked, [add_hook], [add_hook]),
    "removed hook": changed(shapes.Net, lambda m: m.register_forward_hook(add_hook).remove()),
    "kept handle": each(
        lambda _: (m := nn.ReLU(), setattr(m, "handle", m.register_forward_hook(add_hook)))[0], 0, 0
    ),
    "weight_norm after use": changed(weight_normed, run),
    "parametrized copy": lambda: (m := parametrized(), copy.deepcopy(m)),
    "lazy module": each(nn.LazyLinear, 2, 2),
    "recurrent module after use": changed(lambda: nn.LSTM(3, 2), run),
    "FX graph": each(lambda k: torch.fx.symbolic_trace(Scripted(k)), 1, 1),
    "optimizer copy": lambda: (o := trained(2), copy.deepcopy(o)),
}
if shapes.HAS_TORCHSCRIPT:
    DIFFERENT |= {
        "script weight": changed(lambda: torch.jit.script(Scripted()), nudge),
        "script attribute": each(lambda k: torch.jit.script(Scripted(k)), 1, 2),
        "traced constant": each(lambda k: torch.jit.trace(Scripted(k), X), 1, 2),
        "frozen weight": each(
            lambda k: torch.jit.freeze(torch.jit.script(changed(Scripted, nudge)()[k].eval())), 0, 1
        ),
        "traced function": each(lambda f: torch.jit.trace(f, X), scale, lambda x: x.cos() * 2),
    }
    SAME |= {
        "script after use": changed(
            lambda: torch.jit.script(Scripted()), lambda m: [run(m) for _ in range(4)]
        ),
        "traced twice": each(lambda k: torch.jit.trace(Scripted(k), X), 1, 1),
    }

# Compilation
DIFFERENT |= {
    "backend": each(lambda b: torch.compile(scale, backend=b), "eager", "aot_eager"),
    "mode": each(lambda mode: torch.compile(shapes.Net(), mode=mode), None, "max-autotune"),
    "option": each(lambda n: torch.compile(scale, options={"max_fusion_size": n}), 1, 2),
    "fullgraph": each(lambda flag: torch.compile(scale, fullgraph=flag), False, True),
    "decorator over compiled": lambda: (torch.compile(scale), plus_one(torch.compile(scale))),
    **{
        f"argument of {name}": each(
            lambda d, name=name: shapes.build(name, backend="eager", dynamic=d), None, True
        )
        for name in shapes.BUILDERS
    },
}
SAME |= {
    "compiled function": lambda: (scale, torch.compile(scale)),
    "compiled module": each(lambda compile: compile(shapes.Net()), torch.compile, lambda m: m),
    "compiled child": changed(two_layers, lambda m: m.__setitem__(0, torch.compile(m[0]))),
    "compiled forward": changed(
        shapes.Net, lambda m: setattr(m, "forward", torch.compile(m.forward))
    ),
    "decorator over compiled": lambda: (plus_one(scale), plus_one(torch.compile(scale))),
    "object that decorates": each(
        lambda compile: functools.update_wrapper(Plain(), compile(scale)),
        torch.compile,
        lambda f: f,
    ),
    "defaults spelled out": lambda: (
        scale,
        torch.compile(scale, backend="inductor", mode="default"),
    ),
    "option order": each(
        lambda names: torch.compile(scale, options=dict.fromkeys(names, True)),
        ["epilogue_fusion", "max_autotune"],
        ["max_autotune", "epilogue_fusion"],
    ),
}
if TORCH >= (2, 1):
    SAME["compiled in place"] = changed(shapes.Net, lambda m: m.compile())
