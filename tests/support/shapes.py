"""Every shape that torch.compile makes, each taking a (2, 3) tensor, and every serializer."""

import copy
import functools
import io
import pickle

import cloudpickle
import dill
import torch
import torch._dynamo
from torch import nn

TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])
HAS_TORCHSCRIPT = hasattr(torch.jit, "script")  # removed in 2.16
GRAPHS, RUNS = [], []
X = torch.arange(6.0).reshape(2, 3) / 4


def counting(graph, inputs):
    """A backend that shows when it compiles, and when what it compiled runs."""
    GRAPHS.append(len(graph.graph.nodes))

    def run(*args):
        RUNS.append(None)
        return graph.forward(*args)

    return run


def reset():
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    GRAPHS.clear()
    RUNS.clear()


def observe(function, x=X):
    """The output, and how many compiled graphs ran to make it."""
    before = len(RUNS)
    output = function(x)
    return (output[0] if isinstance(output, tuple) else output).tolist(), len(RUNS) - before


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x).sin()

    def other(self, x):
        return self.linear(x).cos()


class OwnState(Net):
    def __getstate__(self):
        return (dict(self.__dict__),)

    def __setstate__(self, state):
        self.__dict__ = state[0]


class Decorated(Net):
    @torch.compile(backend=counting)
    def forward(self, x):
        return self.linear(x).tan()


class Scaler:
    def __init__(self):
        self.factor = torch.rand(3)

    def __call__(self, x):
        return x * self.factor

    def apply(self, x):
        return x / self.factor

    @classmethod
    def halve(cls, x):
        return x / 2

    @staticmethod
    @torch.compile(backend=counting)
    def static(x):
        return x / 3


def scale(x, factor=2):
    return x.sin() * factor


def plus_one(function):
    @functools.wraps(function)
    def decorator(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return decorator


def add_hook(module, args, output):
    return output + 10


def double_hook(module, args):
    return (args[0] * 2,)


@torch.compile(backend=counting, dynamic=True)
def decorated(x):
    return x.cos()


@torch.compile(backend=counting)
def recursive(x, depth=2):
    return x if depth == 0 else recursive(x + 1, depth - 1)


@plus_one
@torch.compile(backend=counting)
def under_wraps(x):
    return x.exp()


@torch.autocast("cpu")
@torch.compile(backend=counting)
def under_autocast(x):
    return (x @ x.T).float()


@torch._dynamo.disable
def disabled(x):
    return x - 1


def calls(function, x):
    return function(x * 2) * 3


def _children(compile):
    return nn.Sequential(compile(Net()), nn.ReLU(), compile(nn.Linear(3, 2)))


def _in_place(create, compile):
    module = create()
    module.compile(**compile.keywords)
    return module


def _forward(compile, decorate=lambda function: function):
    module = Net()
    module.forward = decorate(compile(module.forward))
    return module


def _hooked(compile):
    wrapper = compile(Net())
    wrapper.register_forward_hook(add_hook)
    wrapper.register_forward_pre_hook(double_hook)
    return wrapper


def _own_wrapper(compile):
    module = Net()
    module.fast = [compile(module)]
    return module.fast[0]


def _tied(compile):
    first, second = Net(), Net()
    second.linear.weight = first.linear.weight
    return nn.Sequential(compile(first), compile(second))


def _closure(compile):
    net = Net()
    return compile(lambda x: net(x) + 1)


#: Each takes torch.compile with its arguments bound.
BUILDERS = {
    "module": lambda compile: compile(Net()),
    "children": _children,
    "forward": _forward,
    "function": lambda compile: compile(scale),
    "bound method": lambda compile: compile(Net().other),
    "twice": lambda compile: compile(torch.compile(scale, backend="eager")),
    "hooks on the wrapper": _hooked,
    "own wrapper": _own_wrapper,
    "tied": _tied,
    "partial over": lambda compile: functools.partial(compile(scale), factor=3),
    "method of a plain object": lambda compile: compile(Scaler().apply),
    "class method": lambda compile: compile(Scaler.halve),
    "closure": _closure,
    "decorator": lambda compile: plus_one(compile(scale)),
    "autocast": lambda compile: torch.autocast("cpu")(compile(scale)),
    "decorated forward": lambda compile: _forward(compile, plus_one),
}
if TORCH >= (2, 1):  # torch 2.0 does not compile these, loaded or not
    BUILDERS |= {
        "torch.nn module": lambda compile: compile(nn.Linear(3, 2)),
        "in place": functools.partial(_in_place, Net),
        "in place, own state": functools.partial(_in_place, OwnState),
        "partial": lambda compile: compile(functools.partial(scale, factor=torch.rand(3))),
        "callable object": lambda compile: compile(Scaler()),
        "module twice": lambda compile: compile(torch.compile(Net(), backend="eager")),
    }

#: These were compiled when this module was imported.
DECORATED = {
    "@compile": lambda: decorated,
    "@compile method": Decorated,
    "@compile bound method": lambda: Decorated().forward,
    "@compile static method": lambda: Scaler.static,
    "recursive": lambda: recursive,
    "@wraps": lambda: under_wraps,
    "@autocast": lambda: under_autocast,
}
NAMES = [*BUILDERS, *DECORATED]

#: One shape for each place where a compiled object can be.
_FEW = {"module", "forward", "function", "in place", "decorator", "@compile method"}
FEW_NAMES = [name for name in NAMES if name in _FEW]

#: Plain pickle refuses the eager twins of these too.
BY_VALUE_ONLY = {"closure", "decorator", "autocast", "decorated forward"}


def build(name, **arguments):
    torch.manual_seed(0)
    if name in DECORATED:
        return DECORATED[name]()
    return BUILDERS[name](functools.partial(torch.compile, **{"backend": counting, **arguments}))


class Stored:
    """Pickles as any call, as a damaged or foreign file could hold."""

    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def through_torch(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def _through(library, **arguments):
    return lambda value: library.loads(library.dumps(value, **arguments))


BY_REFERENCE = {
    **{f"pickle {protocol}": _through(pickle, protocol=protocol) for protocol in range(2, 6)},
    "Python pickle": lambda value: pickle.loads(pickle._dumps(value)),
    "torch.save": through_torch,
}
SERIALIZERS = {
    **BY_REFERENCE,
    "dill": _through(dill),
    "dill recurse": _through(dill, recurse=True),
    "cloudpickle": _through(cloudpickle),
    "deepcopy": copy.deepcopy,
}


def serializers_for(name):
    skipped = BY_REFERENCE if name in BY_VALUE_ONLY else ()
    return {label: through for label, through in SERIALIZERS.items() if label not in skipped}
