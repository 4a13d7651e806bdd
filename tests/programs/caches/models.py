# program: a buffer that is not persistent
model = linear(1)
model.register_buffer("scale", torch.tensor(float(K)), persistent=False)


def value(x):
    return run(model, x) * model.scale.item()


# program: a layer's plain attribute
model = nn.Sequential(linear(-1), nn.LeakyReLU(K))


def value(x):
    return run(model, x)


# program: a forward hook
model = linear(1)
model.register_forward_hook(lambda module, inputs, output: output * K)


def value(x):
    return run(model, x)


# program: a hook on a compiled model's wrapper
model = torch.compile(linear(1), backend="eager")
model.register_forward_pre_hook(lambda module, inputs: inputs[0] * K)


def value(x):
    return run(model, x)


# program: a hook that is added between two maps
model = linear(1)


def between():
    model.register_forward_hook(lambda module, inputs, output: output * K)


def value(x):
    return run(model, x)


# program: a parametrization
class Scaled(nn.Module):
    def forward(self, weight):
        return weight * K


model = linear(1)
nn.utils.parametrize.register_parametrization(model, "weight", Scaled())


def value(x):
    return run(model, x)


# program: a forward that is replaced on one instance
model = linear(1)
plain = model.forward
model.forward = lambda x: plain(x) * K


def value(x):
    return run(model, x)


# program: a base class's method
class Base(nn.Module):
    def forward(self, x):
        return x * K


class Shifted(Base):
    def forward(self, x):
        return super().forward(x) + 1


model = Shifted()


def value(x):
    return run(model, x)


# program: a compiled block inside a model
model = nn.Sequential(linear(1), torch.compile(linear(K), backend="eager"))


def value(x):
    return run(model, x)


# program: a model that is compiled in place (since 2.1)
model = nn.Sequential(linear(K))
model.compile(backend="eager")


def value(x):
    return run(model, x)


# program: the order of a ModuleDict
steps = [("times", linear(3)), ("limit", nn.Hardtanh(0, 2))]
model = nn.ModuleDict(steps if K == 2 else steps[::-1])


def value(x):
    return run(nn.Sequential(*model.values()), x)


# program: a model's dtype
model = linear(1 / 3).to(torch.float32 if K == 2 else torch.bfloat16)


def value(x):
    return x * model.weight.item()


# program: a view's offset
table = torch.arange(8.0)
view = table[K:][:2]


def value(x):
    return x * view[0].item()


# program: a sparse tensor
table = torch.tensor([[0.0, K]]).to_sparse()


def value(x):
    return x * table.to_dense().sum().item()


# program: weights that are changed through NumPy between two maps
model = linear(1)
weights = model.weight.detach().numpy()


def between():
    weights[:] = K


def value(x):
    return run(model, x)


# program: a state dict that is loaded between two maps
model = linear(1)


def between():
    model.load_state_dict(linear(K).state_dict())


def value(x):
    return run(model, x)


# program: a model that is put in eval mode between two maps
class Moody(nn.Module):
    def forward(self, x):
        return x if self.training else x * K


model = Moody()


def between():
    model.eval()


def value(x):
    return run(model, x)


# program: an autograd function
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * K


def value(x):
    return Scale.apply(torch.tensor(x)).item()


# program: a graph that FX has traced
model = torch.fx.symbolic_trace(lambda x: x * K)


def value(x):
    return run(model, x)


# program: a function under no_grad
@torch.no_grad()
def scale(x):
    return x * K


def value(x):
    return run(scale, x)


# program: a function under vmap
scale = torch.vmap(lambda x: x * K)


def value(x):
    return run(scale, x)


# program: a default argument
def scale(x, *, model=linear(K)):
    return run(model, x)


def value(x):
    return scale(x)


# program: a registry of models
MODELS = {}


def register(make):
    MODELS[make.__name__] = make()


@register
def small():
    return linear(K)


def value(x):
    return run(MODELS["small"], x)


# program: a single-dispatch function
@functools.singledispatch
def scale(x):
    return x


@scale.register
def _(x: torch.Tensor):
    return x * K


def value(x):
    return run(scale, x)


# program: a frozen dataclass with slots
@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    model: nn.Module


settings = Settings(linear(K))


def value(x):
    return run(settings.model, x)


# program: a context manager's body
import contextlib


@contextlib.contextmanager
def scaling():
    yield linear(K)


def value(x):
    with scaling() as model:
        return run(model, x)


# program: a weak reference to a model
import weakref

model = linear(K)
reference = weakref.ref(model)


def value(x):
    return run(reference(), x)


# program: a regular expression beside a model
import re

model, pattern = linear(1), re.compile("a{K}")


def value(x):
    return run(model, x) * pattern.match("a" * 9).end()


# program: a set of names beside a model
model, names = linear(1), {"red", "green", "blue", "x" * K}


def value(x):
    return run(model, x) * sum(map(len, names))


# program: an argparse namespace
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--scale", default=K)
options = parser.parse_args([])


def value(x):
    return run(linear(options.scale), x)
