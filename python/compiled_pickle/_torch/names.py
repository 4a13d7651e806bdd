"""Private names of torch, and the attributes (marks) that Dynamo sets on the user's objects."""

import builtins
import re
from collections.abc import Mapping
from typing import Any

ORIGINAL = "_orig_mod"  # a module wrapper's child, in every version
CHILDREN = "_modules"
MEMBER_TABLES = ("_parameters", "_buffers", CHILDREN)
CONTEXT = "dynamo_ctx"  # on a module wrapper: how it was compiled
IN_PLACE = "_compiled_call_impl"  # set by Module.compile(), 2.1 and later
CALL = "_call_impl"  # what Module.compile() compiles
LAZY_CHECK = "_call_lazy_check"  # a wrapper's forward over a lazy module, 2.1 and later
STOCK_WRAPPER = "torch._dynamo.eval_frame.OptimizedModule"  # as stock pickles name it

#: Each table of hooks, with the tables that hold its flags by the same ids.
HOOK_TABLES = {
    "_forward_hooks": ("_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
    "_forward_pre_hooks": ("_forward_pre_hooks_with_kwargs",),
    **dict.fromkeys(
        [
            "_backward_hooks",
            "_backward_pre_hooks",
            "_state_dict_hooks",
            "_state_dict_pre_hooks",
            "_load_state_dict_pre_hooks",
            "_load_state_dict_post_hooks",
            "_optimizer_step_pre_hooks",
            "_optimizer_step_post_hooks",
            "_optimizer_state_dict_pre_hooks",
            "_optimizer_state_dict_post_hooks",
            "_optimizer_load_state_dict_pre_hooks",
            "_optimizer_load_state_dict_post_hooks",
        ],
        (),
    ),
}

RECORD = "_compiled_pickle_record"  # ours: on a context, and on a loaded module wrapper
GIVEN = "_compiled_pickle_given"  # ours: the arguments that made a context or a backend
CARRIER = "_compiled_pickle_kernels"  # ours: see `_kernels/carriers.py`

#: 2.13 and later set the second on the wrapper, which passes it on to the original.
MODULE_MARKS = frozenset({IN_PLACE, "_is_torch_compile"})

#: Lightning's own wrapping of torch.compile leaves this on the original, and needs it kept.
LIGHTNING_MARK = "_compile_kwargs"

#: On a function wrapper, from where functools.wraps copies them onto the user's decorator.
#: `_torchdynamo_disable` is not here: it is plain data, and tells Dynamo where to break a graph.
COPIED_MARKS = frozenset(
    {
        "_torchdynamo_inline",
        "_torchdynamo_orig_callable",
        "_torchdynamo_wrapper_id",
        "_isolate_recompiles_id",
        "_is_torch_compile",
        "get_compiler_config",
        "aot_compile",
    }
)
FUNCTION_MARKS = COPIED_MARKS | {
    "_torchdynamo_disable",
    "_torchdynamo_disable_msg",
    "_torchdynamo_disable_recursive",
    "__dynamo_disable",
    CARRIER,
}

#: The marks whose names no user would choose. The other two are marks only if they hold a function.
UNMISTAKABLE_MARKS = FUNCTION_MARKS - {"get_compiler_config", "aot_compile"}

#: What Dynamo before 2.5 adds to the class of a module that it guards.
CLASS_MARKS = frozenset({"___needs_mutation_patch", "___needs_generation_tag_patch"})

#: In a module wrapper's __dict__, and rebuilt by compiling. Its `training` mirrors the original's.
WRAPPER_INTERNALS = (COPIED_MARKS - {"aot_compile"}) | {
    ORIGINAL,
    CONTEXT,
    RECORD,
    "training",
    "_forward",
    "_super_module_initialized",
}

#: What Dynamo stores in the globals of the code that it compiles.
_GLOBAL_MARK = re.compile(
    r"__(compiled_fn|resume_at|builtins_dict__|gen_rand_values|warnings_warn_wrapper)_\d\w*"
    r"|__(import|comprehension|subclass|optimizer|_unnamed_scope|_context_manager)_\w+"
    r"|\w*_\d{9,}_c\d+"  # named after an address and a compilation
)


def is_global_mark(name: object) -> bool:
    return isinstance(name, str) and _GLOBAL_MARK.fullmatch(name) is not None


def without_copied_marks(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in COPIED_MARKS}


_DECORATOR_KEY = "_torchdynamo_orig_callable"
#: A dict may hold marks only if it has one of these: it is then globals, or a decorator's __dict__.
MARKED_DICT_KEYS = frozenset({"__builtins__", "__spec__", _DECORATOR_KEY})


def _with_real_builtins(item: tuple[Any, Any]) -> tuple[Any, Any]:
    """Undo Dynamo 2.0's replacement of `__builtins__`, among the globals, by a copy."""
    name, value = item
    is_copy = name == "__builtins__" and type(value) is dict and value.get("__name__") == "builtins"
    return (name, vars(builtins)) if is_copy else item


def without_marks(items: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Return the items of a dict that has one of MARKED_DICT_KEYS, without those that Dynamo
    added."""
    if any(type(name) is str and name == _DECORATOR_KEY for name, _ in items):
        return [item for item in items if item[0] not in COPIED_MARKS]
    kept = [item for item in items if not is_global_mark(item[0])]
    return kept if len(kept) == len(items) else list(map(_with_real_builtins, kept))
