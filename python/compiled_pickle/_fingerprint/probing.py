"""What the C core asks while it finds out whether a value uses PyTorch. See `probe.h`."""

import contextvars
import gc
import io
import itertools
import logging
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._attributes import dict_of
from .._torch.storages import memory_classes
from .standard_rules import proxied
from .torch_rules.settings import MODULE_HOME

#: These lead to much of the process, and what they lead to never counts.
_CLOSED = (
    *(types.FrameType, types.TracebackType, types.GeneratorType, types.CoroutineType),
    *(types.AsyncGeneratorType, logging.Logger, logging.Handler, io.IOBase),
)

#: Names by which code loads a model without naming torch. Tokenizers are not among them.
_LOADS_MODELS = re.compile(
    r"(sentence_transformers|timm|diffusers|peft)\b.*"
    r"|transformers\.(.*\.)?(pipeline|AutoModel\w*|[A-Z]\w+(Model|For[A-Z]\w+))"
)


def _array_parts(array: Any) -> Iterable[Any]:
    numpy = sys.modules["numpy"]
    plain = numpy.ndarray.view(array, numpy.ndarray)
    items = plain.flat if plain.dtype.kind == "O" else ()
    return itertools.chain(dict_of(array).values(), items)


def _referent(proxy: Any) -> Iterable[Any]:
    try:
        return [proxied(proxy)]
    except (ReferenceError, AttributeError):
        return []


def opener_for(cls: type) -> Callable[[Any], Iterable[Any]] | None:
    """Return a function that lists an instance's parts, or None to use the garbage collector's."""
    if issubclass(cls, _CLOSED):
        return lambda instance: ()
    if issubclass(cls, weakref.ref):
        return lambda reference: [weakref.ref.__call__(reference)]
    if issubclass(cls, weakref.ProxyTypes):
        return _referent
    if cls is contextvars.ContextVar:
        return lambda variable: [variable.get(None)]
    if issubclass(cls, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _array_parts
    if issubclass(cls, memory_classes()):
        return gc.get_referents
    return None


def dotted_names(entry: Any) -> Iterator[str]:
    if type(entry) is str:
        yield entry
    elif type(entry) is tuple and issubclass(type(entry[0]), types.ModuleType):
        names: Any = getattr(entry[1], "co_names", entry[1])
        yield from (f"{dict_of(entry[0]).get('__name__')}.{name}" for name in names)
    elif isinstance(entry, type | types.FunctionType):
        yield f"{entry.__module__}.{entry.__name__}"


def names_torch(named: list[Any]) -> bool:
    """Whether the library names in `named` (see `surroundings.py`) include a model or its
    loader."""
    classes = (base for entry in named if isinstance(entry, type) for base in entry.__mro__)
    return any(base.__module__ == MODULE_HOME for base in classes) or any(
        _LOADS_MODELS.fullmatch(name) for entry in named for name in dotted_names(entry)
    )
