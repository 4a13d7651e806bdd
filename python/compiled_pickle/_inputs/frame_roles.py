"""Says what a frame on the stack means for a read beneath it. The hook asks once for each code
object. `_outside.pyi` describes the roles."""

import dis
import functools
import os
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from .. import _outside
from .._fingerprint import bytecode
from .._fingerprint.origins import Origin, file_origin
from .path_kinds import PathKind, PathSorter

# Each pattern matches the whole of "module:function".
# The standard library's own files, logs, locks, compilers, credentials and the caches themselves.
_NOISE = re.compile(
    r"(inspect|traceback|logging|loguru\._file_sink|ssl|netrc|mimetypes|platform"
    r"|sysconfig|gettext|zoneinfo|ctypes\.util|importlib[._]metadata|filelock|psutil|threadpoolctl"
    r"|multiprocess(ing)?\.(?!pool|dummy|process|popen_fork:|context|forkserver:(main|_serve_one)"
    r"|spawn:(spawn)?_main)\w+"
    r"|triton|numba|coverage|debugpy|_?pydev\w*|google\.auth"
    r"|torch\.(_inductor|_logging|_functorch\._aot_autograd\.autograd_cache|utils\.cpp_extension)"
    r"|torch\._dynamo\.(?!eval_frame|external_utils)\w+"
    r"|huggingface_hub\.utils\._(auth|runtime|telemetry|detect_agent)|botocore\.(credentials|config\w*)"
    r"|joblib\.(_store_backends|func_inspect|disk|backports|_memmapping_reducer)"
    r"|compiled_pickle\.(_fingerprint(?!\.libraries\.handles)|_kernels|_replay))(\.[\w.]+)?:.*"
    r"|(importlib\._bootstrap\w*|_frozen_importlib\w*|zipimport):(?!get_data$).*"
    r"|(_py_)?warnings:_?(show|format)\w*|linecache:(checkcache|lazycache)"
    r"|tempfile:(_get_default_tempdir|_candidate_tempdir_list|_rmtree|cleanup|close|__del__)"
    r"|posixpath:ismount|os:makedirs|pathlib[\w.]*:mkdir"
    r"|shutil:(rmtree|_rmtree\w*|which)"
    r"|datasets\.arrow_dataset:(map|load_processed_shard_from_cache)"
    r"|datasets\.builder:(__init__|download_and_prepare|_build_cache_dir)"
)
_THIN = re.compile(
    r"(os|(_collections_|collections\.)abc|compiled_pickle\._inputs\.hooks):.*"
    r"|posixpath:expandvars|genericpath:get(size|[amc]time)|pathlib[\w.]*:l?stat"
)
_RESOLVER = re.compile(r"posixpath:realpath|pathlib[\w.]*:resolve")
_LOADER = re.compile(r".*:_?from_pretrained|datasets\.data_files:_get_single_origin_metadata")
_BOUNDARY = re.compile(
    r"compiled_pickle\.(_caches|_inputs)[\w.]*:.*"
    r"|datasets\.arrow_dataset:_map_single|datasets\.builder:_prepare_split_single"
)
#: Packages that read files for the user's code, and keep nothing of what they read.
_NEVER_KEEPERS = {"torch", "numpy", "datasets", "joblib", "compiled_pickle", "fsspec", "pandas"}
#: Packages that read the environment variables which the user's settings name.
_SETTINGS_READERS = {"pydantic_settings", "omegaconf", "environs", "decouple"}
_METHOD_WRAPPERS = classmethod, staticmethod
_ADDING_METHODS = {"setdefault", "update", "append", "add", "extend"}
#: How many values to go back over from each of these, to reach the variable that it changes.
_OPERANDS = {
    **dict.fromkeys(("STORE_GLOBAL", "STORE_DEREF"), 0),
    **dict.fromkeys(("STORE_ATTR", *bytecode.ATTRIBUTE_LOADS), 1),
    "STORE_SUBSCR": 2,
}


def _values_near(frame: FrameType) -> list[object]:
    """Return the globals of the frame's module, and the attributes of its classes."""
    values = list(frame.f_globals.values())
    members = [x for v in values if issubclass(type(v), type) for x in list(vars(v).values())]
    return values + [x.__func__ if type(x) in _METHOD_WRAPPERS else x for x in members]


def _is_memoised(frame: FrameType) -> bool:
    """Whether the frame's function is under `lru_cache`, which has no frame of its own."""
    return any(
        getattr(vars(value).get("__wrapped__"), "__code__", None) is frame.f_code
        for value in _values_near(frame)
        if type(value) is functools._lru_cache_wrapper
    )


def _lasting_receiver(frame: FrameType) -> str | None:
    """Return "self" or "cls" if that argument outlives the call: a class, or a caller's global."""
    code = frame.f_code
    if not code.co_argcount or code.co_varnames[0] not in ("self", "cls"):
        return None
    receiver = frame.f_locals.get(code.co_varnames[0])
    caller: FrameType | None = frame
    while caller and file_origin(caller.f_code.co_filename) > Origin.USER:
        if issubclass(type(receiver), type) or any(receiver is v for v in _values_near(caller)):
            return code.co_varnames[0]
        caller = caller.f_back
    return None


def _targets(code: CodeType) -> Iterator[tuple[str, str]]:
    """Yield how each assignment or insertion reaches the variable that it starts from, and that
    variable's name unless it is a global."""
    instructions = bytecode.decoded(code)
    for index, (operation, argument) in enumerate(instructions):
        if (wanted := _OPERANDS.get(opname := dis.opname[operation])) is None:
            continue
        is_load = opname in bytecode.ATTRIBUTE_LOADS
        if is_load and bytecode.resolved(code, operation, argument).argval not in _ADDING_METHODS:
            continue
        while wanted > 0 and index > 0:
            index -= 1
            wanted -= bytecode.stack_effect(*instructions[index])
        names = bytecode.variables_of(code, *instructions[index]) or ("",)
        yield dis.opname[instructions[index][0]], names[-1 if wanted else 0]


def _stores_beyond_call(frame: FrameType) -> bool:
    """Whether the code assigns to, or into, what outlives its call."""
    code = frame.f_code
    enclosing = () if code.co_name.startswith("<") else code.co_freevars
    for how, name in _targets(code):
        if how.endswith("_GLOBAL") or (how.endswith("_DEREF") and name in enclosing):
            return True
        if name in ("self", "cls") and name == _lasting_receiver(frame):
            return True
    return False


def role_of(frame: FrameType) -> int:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    is_generated = code.co_filename.startswith("<") and not code.co_filename.startswith("<frozen ")
    if is_generated and module not in sys.modules:  # whoever calls `exec` answers for it
        return _outside.THIN
    # What a module reads as it is imported stays for as long as the process does.
    role = _outside.KEEPER if code.co_name == "<module>" else 0
    if file_origin(code.co_filename) <= Origin.USER:
        # Inductor's generated modules lie outside the installed packages.
        kind, _ = PathSorter(b"/").folder(os.fsencode(os.path.dirname(code.co_filename)))
        return role | (_outside.LIBRARY if kind is PathKind.NOISE else _outside.USER)
    name = f"{module}:{code.co_name}"
    if _THIN.fullmatch(name) or name == "compiled_pickle._patching:patched":
        return _outside.NOISE if _NOISE.fullmatch(name) else _outside.THIN
    if _BOUNDARY.fullmatch(name):
        return _outside.BOUNDARY
    if _NOISE.fullmatch(name):
        return role | _outside.NOISE
    if module == "linecache":
        return _outside.LIBRARY | _outside.KEEPER
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return role | (_outside.RESOLVER if _RESOLVER.fullmatch(name) else 0)
    if _LOADER.fullmatch(name):
        role |= _outside.LOADER
    if package in _SETTINGS_READERS:
        role |= _outside.SETTINGS
    if package not in _NEVER_KEEPERS and (_is_memoised(frame) or _stores_beyond_call(frame)):
        role |= _outside.KEEPER
    return role | _outside.LIBRARY
