"""Reads, compares and stores code objects."""

import dis
import functools
import marshal
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import CO_NESTED, CO_NOFREE, CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import xxhash

_UNSHARED = 2  # later versions of marshal write whether a value is interned or shared
_BY_KEY = ("get", "pop", "setdefault", "add", "discard", "remove")  # methods of dicts and sets


def spelling(value: Any) -> Any:
    """Tell apart constants that are equal, such as `{1}` and `{True}`. Lists serve as tags."""
    if type(value) is CodeType:
        return [value.co_name, digest(value)]
    if type(value) is tuple:
        return tuple(map(spelling, value))
    if type(value) is frozenset:
        return [sorted(map(ascii, value))]
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    return [ascii(value)]


def digest(code: CodeType) -> bytes:
    """Return a digest of what the code does, whichever file and line it is on.

    `fingerprint` would not do, since `configure(ignore=...)` can leave parts out of that.
    """
    fields = (
        *(code.co_code, getattr(code, "co_exceptiontable", b""), spelling(code.co_consts)),
        *(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        code.co_flags & ~(CO_NESTED | CO_NOFREE),
    )
    return xxhash.xxh3_128_digest(marshal.dumps(fields, _UNSHARED))


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from with_nested(constant)


@functools.lru_cache(maxsize=1024)
def global_reads(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """Return each global that the code reads, followed by the attributes that it takes of it."""
    chains: list[list[str]] = []
    for each in with_nested(code):
        is_open = False
        for instruction in dis.get_instructions(each):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                chains.append([instruction.argval])
                is_open = True
            elif is_open and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chains[-1].append(instruction.argval)
            elif instruction.opname != "EXTENDED_ARG":
                is_open = False
    return tuple(dict.fromkeys(map(tuple, chains)))


def _strings(code: CodeType) -> set[str]:
    return {each for each in code.co_consts if type(each) is str and each.isidentifier()}


@functools.lru_cache(maxsize=1024)
def names_read(code: CodeType) -> frozenset[str]:
    """Return the names that the code may look up on an object, by a dot or as strings."""
    loads = (each for each in dis.get_instructions(code) if each.opname.startswith("LOAD_"))
    dotted = {each.argval for each in loads if each.opcode in dis.hasname}
    return frozenset(dotted | _strings(code))


@functools.lru_cache(maxsize=1024)
def uses_id_only_as_key(code: CodeType) -> bool:
    """Whether the code calls `id`, and each result goes straight to a lookup in a dict or a set."""
    steps = list(dis.get_instructions(code))
    loads = [at for at, s in enumerate(steps) if (s.opname, s.argval) == ("LOAD_GLOBAL", "id")]

    def is_key(at: int) -> bool:
        if steps[at - 1].opname in ("LOAD_METHOD", "LOAD_ATTR") and steps[at - 1].argval in _BY_KEY:
            return True
        acts = (s for s in steps[at:] if not s.opname.startswith(("LOAD_", "PRECALL")))
        call, use = next(acts), next(acts, steps[at])
        is_lookup = use.opname.endswith(("_SUBSCR", "CONTAINS_OP")) or use.argrepr == "[]"
        return call.opname.startswith("CALL") and is_lookup

    return bool(loads) and all(map(is_key, loads))


def parameters(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def all_positional(code: CodeType) -> CodeType:
    """Return code that takes every parameter by position, `*args` and `**kwargs` as one each."""
    return code.replace(
        co_argcount=len(parameters(code)),
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(CO_VARARGS | CO_VARKEYWORDS),
    )


def binder(code: CodeType) -> CodeType:
    """Return code that takes the same arguments, and returns the values of its parameters."""
    names = parameters(code)
    numbered = ", ".join(f"p{i}" for i in range(len(names)))
    module = compile(f"lambda {numbered}: [{numbered}]", "<compiled_pickle>", "eval")
    made = next(each for each in module.co_consts if type(each) is CodeType)
    return made.replace(
        co_varnames=names,
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_flags=made.co_flags | code.co_flags & (CO_VARARGS | CO_VARKEYWORDS),
    )


class Found(NamedTuple):
    """In place of a constant that is an object, such as a class: its index among those that the
    frame's guards find."""

    at: int


class Function(NamedTuple):
    """In place of a constant that is a function with no globals, which only moves values."""

    code: "Frozen"


class Frozen(NamedTuple):
    """Code that can be pickled. Dynamo adds constants that marshal refuses, such as dtypes."""

    marshalled: bytes
    constants: tuple[Any, ...]

    @classmethod
    def of(cls, code: CodeType, stored: Callable[[Any], Any] = lambda value: value) -> "Frozen":
        constants = (
            cls.of(c, stored) if type(c) is CodeType else stored(c) for c in code.co_consts
        )
        return cls(marshal.dumps(code.replace(co_consts=())), tuple(constants))

    def thaw(self, renamed: Mapping[str, str], found: Sequence[Any] = ()) -> CodeType:
        def thawed(value: Any) -> Any:
            if type(value) is Frozen:
                return value.thaw(renamed, found)
            if type(value) is Function:
                return FunctionType(value.code.thaw({}), {})
            return found[value.at] if type(value) is Found else value

        code = marshal.loads(self.marshalled)
        return code.replace(
            co_consts=tuple(map(thawed, self.constants)),
            co_names=tuple(renamed.get(name, name) for name in code.co_names),
        )
