# program: a global model
model = linear(K)


def value(x):
    return run(model, x)


# program: a compiled model
model = torch.compile(linear(K), backend="eager")


def value(x):
    return run(model, x)


# program: a compiled function
@torch.compile(backend="eager")
def scale(x):
    return x * K


def value(x):
    return run(scale, x)


# program: a model that is trained between two maps
model = linear(1)


def value(x):
    return run(model, x)


def between():
    model.weight.data.fill_(K)


# program: an annotation
def tool(size: K):
    pass


def value(x):
    return x * tool.__annotations__["size"]


# program: a method's return annotation
import typing


class Tool:
    def call(self) -> typing.Literal[K]:
        pass


def value(x):
    return x * typing.get_type_hints(Tool.call)["return"].__args__[0]


# program: a docstring that begins like a signature
class Prompt:
    """Prompt(K)"""


def value(x):
    return x * int(Prompt.__doc__[7])


# program: a dataclass's docstring
@dataclasses.dataclass
class Prompt:
    """Prompt(K)"""

    text: str = ""


def value(x):
    return x * int(Prompt.__doc__[7])


# program: a qualified name
class Step:
    pass


Step.__qualname__ = "Outer" * K


def value(x):
    return x * len(Step.__qualname__) / 5


# program: a value in builtins
import builtins

builtins.SCALE = K


def value(x):
    return x * SCALE


# program: a replaced builtin
import builtins

builtins.oct = lambda x: x * K


def value(x):
    return oct(x)


# program: an attribute of a cached function
@functools.lru_cache
def scale():
    return scale.factor


scale.factor = K


def value(x):
    return x * scale.factor


# program: an attribute of a partial
scale = functools.partial(max, 0)
scale.factor = K


def value(x):
    return scale(x) * scale.factor


# program: an attribute of a cached property
class Holder:
    @functools.cached_property
    def size(self):
        return 1


Holder.size.factor = K


def value(x):
    return x * Holder.size.factor


# program: a property's subclass
class Constant(property):
    def __init__(self, number):
        self.number = number

    def __get__(self, *arguments):
        return self.number


class Settings:
    scale = Constant(K)


def value(x):
    return x * Settings().scale


# program: a path's subclass
import pathlib


class Tagged(pathlib.PurePosixPath):
    pass


path = Tagged("a")
path.scale = K


def value(x):
    return x * path.scale


# program: an enum member's attribute
import enum


class Size(enum.Enum):
    SMALL = 1


Size.SMALL.lambda_ = K


def value(x):
    return x * Size.SMALL.lambda_


# program: an enum member's number
import enum


class Size(int, enum.Enum):
    def __new__(cls, label):
        member = int.__new__(cls, NUMBERS[label])
        member._value_ = label
        return member

    global NUMBERS
    NUMBERS = {"small": K}
    SMALL = "small"


NUMBERS = {}


def value(x):
    return x * int(Size.SMALL)


# program: a data frame's subclass
import pandas


class Table(pandas.DataFrame):
    pass


table = Table({"a": [1]})
table.scale = K


def value(x):
    return x * table.scale * table["a"].iloc[0]


# program: a defaultdict's subclass
import collections


class Counts(collections.defaultdict):
    pass


counts = Counts(int)
counts.scale = K


def value(x):
    return x * counts.scale


# program: a thread-local
local = threading.local()
local.scale = K


def value(x):
    return x * local.scale


# program: a thread-local that changes between two maps
class Local(threading.local):
    scale = 1


local = Local()


def value(x):
    return x * local.scale


def between():
    local.scale = K


# program: a context variable
scale = contextvars.ContextVar("scale")
scale.set(K)


def value(x):
    return x * scale.get()


# program: a context variable's default
scale = contextvars.ContextVar("scale", default=K)


def value(x):
    return x * scale.get()


# program: a method that wrapt decorates
import wrapt


@wrapt.decorator
def logged(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs)


class Step:
    @logged
    def apply(self, x):
        return x * K


def value(x):
    return Step().apply(x)


# program: a wrapt proxy's own attribute
import wrapt


class Scaled(wrapt.ObjectProxy):
    def __init__(self, wrapped, scale):
        super().__init__(wrapped)
        self._self_scale = scale


step = Scaled(abs, K)


def value(x):
    return x * step._self_scale


# program: a custom operator's kernel (since 2.4)
@torch.library.custom_op("programs::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * 0


scale.register_kernel("cpu")(lambda x: x * K)


def value(x):
    return run(scale, x)


# program: a custom operator called through torch.ops (since 2.4)
@torch.library.custom_op("programs::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * K


def value(x):
    return torch.ops.programs.scale(torch.tensor(x))


# program: a kernel in a torch.library.Library
library = torch.library.Library("programs", "DEF")
library.define("scale(Tensor x) -> Tensor")
library.impl("scale", lambda x: x * K, "CPU")


def value(x):
    return torch.ops.programs.scale.default(torch.tensor(x))


# program: a scripted module's ignored method (until 2.15)
class Net(nn.Module):
    @torch.jit.ignore
    def scale(self, x):
        return x * K

    def forward(self, x):
        return self.scale(x)


model = torch.jit.script(Net())


def value(x):
    return run(model, x)


# program: a backend that is registered by name
import torch._dynamo


@torch._dynamo.register_backend
def scaling(graph, inputs):
    return lambda *given: [each * K for each in graph(*given)]


model = torch.compile(lambda x: x + 0, backend="scaling")


def value(x):
    return run(model, x)


# program: a global forward hook
model = linear(1)
nn.modules.module.register_module_forward_hook(lambda module, given, output: output * K)


def value(x):
    return run(model, x)


# program: a global hook on a model that is made in the transform
nn.modules.module.register_module_forward_pre_hook(lambda module, given: given[0] * K)


def value(x):
    return run(nn.Identity(), x)


# program: a method patched onto torch's class
nn.Identity.forward = lambda self, x: x * K
model = nn.Identity()


def value(x):
    return run(model, x)


# program: a method patched between two maps
model = nn.Identity()


def value(x):
    return run(model, x)


def between():
    nn.Identity.forward = torch.no_grad()(lambda self, x: x * K)


# program: a function patched onto torch's module
nn.functional.gelu = lambda x, approximate: x * K
model = nn.GELU()


def value(x):
    return run(model, x)


# program: one of torch's functions in the place of another
nn.functional.silu = {2: nn.functional.hardsigmoid, 5: nn.functional.hardswish}[K]
model = nn.SiLU()


def value(x):
    return run(model, x) * 5


# program: a function patched onto torch itself
torch.sin = lambda x: x * K


def value(x):
    return torch.sin(torch.tensor(x))


# program: a function patched onto the standard library
import statistics

statistics.mean = lambda numbers: numbers[0] * K


def value(x):
    return statistics.mean([x])


# program: a constant patched onto an installed module
import vendor

vendor.SCALE = K


def value(x):
    return vendor.scale(x)


# file: site-packages/vendor.py
SCALE = 1


def scale(x):
    return x * SCALE


# program: a value patched onto an installed class
import vendor

vendor.Scale.factor = torch.tensor(K)
model = vendor.Scale()


def value(x):
    return run(model, x)


# file: site-packages/vendor.py
import torch


class Scale(torch.nn.Module):
    factor = 1

    def forward(self, x):
        return x * self.factor


# program: a list patched onto an installed module
import vendor

vendor.MEAN = [K, 0.5]


def value(x):
    return vendor.centre(x)


# file: site-packages/vendor.py
MEAN = [0.5, 0.5, 0.5]


def centre(x):
    return x - MEAN[0]


# program: a table patched onto an installed class
import vendor

vendor.Scale.factors = {"small": 1, "large": K}


def value(x):
    return vendor.Scale().apply(x)


# file: site-packages/vendor.py
class Scale:
    factors = {"small": 1, "large": 9}

    def apply(self, x):
        return x * self.factors["large"]


# program: a table that an installed module edits itself
import os

import vendor

vendor.note(os.getpid())


def value(x):
    return vendor.scale(x) * K


# file: site-packages/vendor.py
STATISTICS = {"last": 0}


def note(caller):
    STATISTICS["last"] = caller


def scale(x):
    return x * 2


# program: a dtype patched onto an installed module
import vendor

vendor.DTYPE = {2: torch.float16, 5: torch.bfloat16}[K]


def value(x):
    return vendor.rounded(x / 3) * 3000


# file: site-packages/vendor.py
import torch

DTYPE = torch.float32


def rounded(x):
    return torch.tensor(x).to(DTYPE).item()


# program: a NumPy number patched onto an installed module
import numpy
import vendor

vendor.SCALE = numpy.float32(K)


def value(x):
    return vendor.scale(x)


# file: site-packages/vendor.py
SCALE = 1


def scale(x):
    return x * SCALE


# program: a layer in the place of torch's function
nn.functional.mish = nn.Hardtanh(K, 9)


def value(x):
    return nn.functional.mish(torch.tensor(x))


# program: other defaults for torch's function
nn.functional.hardtanh.__defaults__ = (float(K), 9.0, False)


def value(x):
    return nn.functional.hardtanh(torch.tensor(x))


# program: other defaults for torch's class between two maps
def value(x):
    return run(nn.LeakyReLU(), -x)


def between():
    nn.LeakyReLU.__init__.__defaults__ = (float(K), False)


# program: a mock on torch's class
from unittest import mock

mock.patch.object(nn.Identity, "forward", return_value=torch.tensor([float(K)])).start()
model = nn.Identity()


def value(x):
    return run(model, x) * x


# program: a mock with a signature on torch's module (recomputes)
from unittest import mock

mock.patch("torch.nn.functional.silu", autospec=True, side_effect=lambda x, inplace: x * K).start()
model = nn.SiLU()


def value(x):
    return run(model, x)


# program: a mock on the standard library
import time
from unittest import mock

mock.patch("time.process_time", return_value=float(K)).start()


def value(x):
    return x * time.process_time()


# program: a value added to torch's class
nn.Identity.factor = K
model = nn.Identity()


def value(x):
    return run(model, x) * model.factor


# program: an installed module's model
import vendor

vendor.model.weight.data.fill_(K)


def value(x):
    return run(vendor.model, x)


# file: site-packages/vendor.py
import torch

model = torch.nn.Linear(1, 1, bias=False)

# program: an installed closure's globals
import vendor

vendor.SETTINGS["scale"] = K
value = vendor.make()
# file: site-packages/vendor.py
SETTINGS = {"scale": 1}


def scale(x):
    return x * SETTINGS["scale"]


def make():
    return lambda x: scale(x)


# program: a __getstate__ that empties its object
class Tagger:
    def __init__(self):
        self.scale, self.cache = K, {"one": 1}

    def __getstate__(self):
        self.__dict__["cache"] = None
        return self.__dict__


tagger = Tagger()


def value(x):
    return x * tagger.scale * tagger.cache["one"]


# program: a method patched onto Tensor
torch.Tensor.neg = lambda self: self * K


def value(x):
    return torch.tensor(x).neg()


# program: a patch that only a lazily imported module meets
nn.functional.gelu = lambda x: x * K


def value(x):
    from helpers import activate

    return activate(torch.tensor(x))


# file: helpers.py
import torch.nn.functional as F


def activate(x):
    return F.gelu(x)


# program: a thread pool
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(2)


def value(x):
    return pool.submit(lambda: x * K).result()
