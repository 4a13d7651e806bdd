# program: a lazily imported function
def value(x):
    from helpers import scale

    return scale(x)


# file: helpers.py
def scale(x):
    return x * K


# program: a lazily imported model
def value(x):
    import helpers

    return run(helpers.model, x)


# file: helpers.py
import torch

model = torch.nn.Linear(1, 1, bias=False)
model.weight.data.fill_(K)


# program: a lazily imported module that loads its model on first use
def value(x):
    import helpers

    return run(helpers.get(), x)


# file: helpers.py
import torch

model = None


def get():
    global model
    if model is None:
        model = torch.nn.Linear(1, 1, bias=False)
        model.weight.data.fill_(K)
    return model


# program: a lazily imported model that is trained between two maps
def value(x):
    import helpers

    return run(helpers.model, x)


def between():
    import helpers

    helpers.model.weight.data.fill_(K)


# file: helpers.py
import torch

model = torch.nn.Linear(1, 1, bias=False)
model.weight.data.fill_(1)


# program: what a lazily imported module imports
def value(x):
    import package.steps

    return package.steps.scale(x)


# file: package/__init__.py
# file: package/steps.py
from .constants import SCALE


def scale(x):
    return x * SCALE


# file: package/constants.py
SCALE = K

# program: a lazily imported module that the script has changed
import settings

settings.SCALE = K


def value(x):
    from settings import SCALE

    return x * SCALE


# file: settings.py
SCALE = 1

# program: a changed module behind a lazily imported one
import settings

settings.Options.scale = K


def value(x):
    from helpers import scale

    return scale(x)


# file: helpers.py
from settings import Options


def scale(x):
    return x * Options.scale


# file: settings.py
class Options:
    scale = 1


# program: a module that must be imported after a variable is set
def value(x):
    os.environ["PROGRAM_DEVICE"] = "K"
    import worker

    return x * worker.DEVICE


# file: worker.py
import os

DEVICE = int(os.environ["PROGRAM_DEVICE"])

# program: an import that is never taken and would fail
model = linear(K)


def value(x):
    if x < 0:
        import gpu_only
    return run(model, x)


# file: gpu_only.py
raise SystemExit("imported")

# program: import_module
import importlib


def value(x):
    return importlib.import_module("helpers").scale(x)


# file: helpers.py
def scale(x):
    return x * K


# program: a lazily imported submodule of a namespace package
def value(x):
    from folder.inner import steps

    return steps.scale(x)


# file: folder/inner/steps.py
def scale(x):
    return x * K


# program: a module's __getattr__
import helpers


def value(x):
    return x * helpers.SCALE


# file: helpers.py
def __getattr__(name):
    if name == "SCALE":
        return K
    raise AttributeError(name)


# program: a lazy submodule
import package


def value(x):
    return package.steps.scale(x)


# file: package/__init__.py
import importlib


def __getattr__(name):
    if name == "steps":
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(name)


# file: package/steps.py
def scale(x):
    return x * K


# program: a lazy attribute that a package keeps
import package


def value(x):
    return package.scale(x)


# file: package/__init__.py
import importlib


def __getattr__(name):
    if name != "scale":
        raise AttributeError(name)
    globals()[name] = getattr(importlib.import_module("._steps", __name__), name)
    return globals()[name]


# file: package/_steps.py
def scale(x):
    return x * K


# program: a module's version
import helpers


def value(x):
    return x * getattr(helpers, "__ver" + "sion__")


# file: helpers.py
__version__ = K

# program: importlib's LazyLoader (recomputes)
import importlib.util
import sys

spec = importlib.util.find_spec("helpers")
spec.loader = importlib.util.LazyLoader(spec.loader)
helpers = sys.modules["helpers"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(helpers)


def value(x):
    return helpers.scale(x)


# file: helpers.py
def scale(x):
    return x * K
