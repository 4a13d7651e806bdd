"""Lets Inductor generate source on a host that has loaded kernels and no compiler.

It must do so for a graph that it cannot cache, such as one with torch.cond, and for one whose key
differs, as under another $CXX. On the way it asks about the compiler. It is told of a GCC that
supports this CPU, and then finds its kernels if they were built by such a one for a CPU like this.

Inductor's probe of the CPU builds a test program for each instruction set, which takes seconds.
Where the compiler and the CPU are those that built the kernels, its answers are known already.
"""

import contextvars
import functools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from . import notes

_answers: set[bool] = set()  # those that the probe's builds have given
_is_known_to_pass = contextvars.ContextVar("compiled_pickle.probe_passes", default=False)


@functools.cache
def _digest_of_compiler(name: str) -> str:
    """Digest a compiler's binary. Return "" if it is missing, or a front such as ccache."""
    path = Path(os.path.realpath(shutil.which(name) or ""))
    is_compiler = (
        re.search(r"g\+\+|clang", path.name) and path.is_file() and os.access(path, os.R_OK)
    )
    program = path.read_bytes() if is_compiler else b""
    return xxhash.xxh3_128_hexdigest(program) if program.startswith(b"\x7fELF") else ""


def _compiler() -> str:
    from torch._inductor import config

    names = config.cpp.cxx if isinstance(config.cpp.cxx, list | tuple) else [config.cpp.cxx]
    return _digest_of_compiler(next(filter(None, names), ""))


def proven_compiler() -> str:
    """Return a digest of the compiler if it has passed every test of the probe, or else ""."""
    return _compiler() if _answers == {True} else ""


def probe_as_proven(compiler: str) -> None:
    """Run the probe without its builds, if `compiler` passed them on a CPU like this one and is the
    one here. It makes its requests of the system, and a later compilation is spared its time."""
    from torch._inductor.cpu_vec_isa import valid_vec_isa_list

    if compiler and not _answers and compiler == _compiler():
        token = _is_known_to_pass.set(True)
        try:
            valid_vec_isa_list()
        finally:
            _is_known_to_pass.reset(token)


def _ask_or_assume(ask: Callable[[], bool], assumed: bool) -> bool:
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return ask()
    except InvalidCxxCompiler:
        if (note := notes.current()) is None or not note.candidates:
            raise
        return assumed


def check_build(check: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    passes = _is_known_to_pass.get() or assume_true(check, *args, **kwargs)
    _answers.add(passes)
    return passes


def assume_true(ask: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    return _ask_or_assume(lambda: ask(*args, **kwargs), True)


def assume_false(ask: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
    return _ask_or_assume(lambda: ask(*args, **kwargs), False)
