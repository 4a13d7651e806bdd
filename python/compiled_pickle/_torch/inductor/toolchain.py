"""Lets Inductor generate source on a host that has loaded kernels and no compiler.

It must do so for a graph that it cannot cache, such as one with torch.cond, and for one whose key
differs, as under another $CXX. On the way it asks about the compiler. It is told of a GCC that
supports this CPU, and then finds its kernels if they were built by such a one for a CPU like this.
"""

import functools
from typing import Any

from . import notes


def _answer(owner: Any, name: str, assumed: bool) -> None:
    from torch._inductor.exc import InvalidCxxCompiler

    ask = getattr(owner, name)

    @functools.wraps(ask)
    def ask_or_assume(*args: Any) -> bool:
        try:
            return ask(*args)
        except InvalidCxxCompiler:
            if (note := notes.current()) is None or not note.candidates:
                raise
            return assumed

    setattr(owner, name, ask_or_assume)


def install() -> None:
    from torch._inductor import cpp_builder, cpu_vec_isa

    _answer(cpu_vec_isa.VecISA, "check_build", True)
    _answer(cpp_builder, "is_gcc", True)
    _answer(cpp_builder, "is_msvc_cl", False)
