import pickle
from array import array
from collections.abc import Callable, Container
from typing import Any, BinaryIO, Literal, final

from typing_extensions import Buffer, TypedDict, Unpack

FORMAT_VERSION: int

# The enums of `src/fingerprint/enums.c`.
STEP_HIDDEN: int
STEP_ATTRIBUTE: int
STEP_INDEX: int
STEP_KEY: int
STEP_GLOBAL: int
STEP_CLOSURE: int
STEP_IMPORTED: int
STEP_ARGUMENT: int
SCOPE_ANY: int
SCOPE_TORCH: int
SCOPE_CODE: int
SCOPE_UNSEEN: int
SCOPE_NONE: int
PLAN_REDUCE: int
PLAN_STATE: int
PLAN_ATTRIBUTES: int
PLAN_MODULE: int
PLAN_TENSOR: int
PLAN_ARRAY: int
PLAN_STREAM: int
PLAN_IGNORE: int
OP_OTHER: int
OP_PADDING: int
OP_EXTENDED_ARG: int
OP_GLOBAL: int
OP_GLOBAL_SHIFTED: int
OP_ATTRIBUTE: int
OP_ATTRIBUTE_SHIFTED: int
OP_CONSTANT: int
OP_SMALL_INT: int
OP_IMPORT: int
ROLE_NONE: int
ROLE_IGNORED: int
ROLE_MEMBERS: int
ROLE_HOOKS: int
ROLE_OPTIONAL: int
ORIGIN_MAIN: int
ORIGIN_USER: int
ORIGIN_LIBRARY: int
ORIGIN_TORCH: int
TAG_ATOM: int
TAG_CODE: int
TAG_COMPILED: int
TAG_SURROUNDED: int
TAG_SET: int
TAG_FROZENSET: int
TAG_DICT: int
TAG_ORDERED_DICT: int
TAG_LIST: int
TAG_TUPLE: int
TAG_OBJECT: int
TAG_NAME: int
TAG_TEXT: int
TAG_MODULE: int
TAG_TENSOR: int
TAG_ARRAY: int

class FingerprintError(pickle.PicklingError): ...

@final
class Record:
    """How one object was compiled."""

    kernels: Any
    def __new__(
        cls, kind: Literal["compile", "disable", "eager"], arguments: dict[str, Any]
    ) -> Record: ...
    @property
    def kind(self) -> Literal["compile", "disable", "eager"]: ...
    @property
    def arguments(self) -> dict[str, Any]: ...
    def __deepcopy__(self, memo: dict[Any, Any], /) -> Record: ...

_Callback = Callable[..., Any]

@final
class Hook:
    """Calls `function`, but binds like a method and pickles by its `__qualname__`."""

    def __new__(cls, function: _Callback) -> Hook: ...
    @property
    def function(self) -> _Callback: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

@final
class Guards:
    """The steps of `_replay/steps.py`, ready to run."""

    def __new__(cls, roots: int, steps: tuple[tuple[str, int, Any], ...]) -> Guards: ...
    def check(self, roots: tuple[Any, ...], /) -> tuple[Any, ...] | int: ...

# `_features.py` groups these by feature.
class _Bindings(TypedDict):
    module_types: list[type]
    module_defaults: set[str]
    wrapper_types: list[type]
    wrapper_codes: list[Any]
    inline_codes: list[Any]
    record_of: _Callback
    original_name: str
    children_name: str
    context_names: tuple[str, ...]
    in_place_name: str
    call_name: str
    lazy_check_name: str
    wrapper_internals: frozenset[str]
    module_marks: frozenset[str]
    function_marks: frozenset[str]
    safe_arguments: dict[str, object]
    admit: _Callback
    reduce_rare: _Callback
    lazy_function: _Callback
    lazy_module: _Callback
    compile_in_place: _Callback
    key_segment: str
    carrier_name: str
    reduce_kernels: _Callback
    reduce_carrying: _Callback

class _FingerprintBindings(TypedDict):
    hasher_type: _Callback
    hash_bytes: _Callback
    thread_count: _Callback
    failure: _Callback
    is_refusal: _Callback
    remains_of: _Callback
    values_in: _Callback
    skipped_class_attributes: set[str]
    memo_variables: set[str]
    file_origin: _Callback
    module_origin: _Callback
    opcodes: bytes
    names_in_source: _Callback
    annotations_of: _Callback
    is_generated_doc: _Callback
    installed_globals: _Callback
    stand_in_for: _Callback
    opener_for: _Callback
    names_torch: _Callback
    array_parts: _Callback
    module_roles: dict[str, int]
    with_plain_hooks: _Callback
    tensor_checks: tuple[tuple[_Callback, object], ...]  # what a dense tensor answers
    memory_checks: tuple[tuple[_Callback, object], ...]  # and one that can be read in place
    tensor_parts: _Callback
    tensor_pieces: _Callback

def bind_fingerprints(**bindings: Unpack[_FingerprintBindings]) -> None: ...
def bind(**bindings: Unpack[_Bindings]) -> None: ...
def recognise(obj: object, /) -> tuple[Record, Any] | None: ...
def wrapper_state(wrapper: object, /) -> dict[str, Any]: ...
def reduce_module(module: object, protocol: int, /) -> Any: ...
def deepcopy_function(function: _Callback, memo: dict[Any, Any], /) -> Any: ...
def copy_hook(finish: _Callback, next: _Callback, /) -> _Callback: ...
def keep_compiled(module: object, reduced: Any, /) -> Any: ...
def pickler_hook(
    by_reference: _Callback | None, next: _Callback | None, owner: type | None, /
) -> _Callback: ...
def either_reducer(first: _Callback, second: _Callback, /) -> _Callback: ...
def items_hook(keys: frozenset[str], filter: _Callback, next: _Callback, /) -> _Callback: ...
def set_attribute(cls: type, name: str, value: object = ..., /) -> None: ...

# `walk` is a Walk of `_fingerprint/walks.py`.
def fingerprint(obj: object, compile_args: bool, walk: object, /) -> str | None: ...
def describe(obj: object, compile_args: bool, walk: object, /) -> tuple[int, list[Any]]: ...
def uses_torch(obj: object, walk: object, /) -> bool: ...
def survey(obj: object, classes: tuple[type, ...], walk: object, /) -> tuple[bool, list[Any]]: ...
def copy_memory(target: int, source: int, size: int, /) -> bool: ...
def is_only_thread() -> bool: ...
def has_same_items(first: object, second: object, /) -> bool: ...
def still_holds(owner: object, values: tuple[object, ...], /) -> bool: ...
def plain_key(
    key: str, wrappers: Container[str] | None = None, *, of_module: bool = False
) -> str: ...
def skim_pickle(file: BinaryIO, origin: int, size: int, /) -> tuple[int, bool]:
    """Return a pickle's length, at most `size`, and whether it has persistent ids."""

def outline_pickle(
    file: BinaryIO, origin: int, size: int, found: array[int], budget: int, /
) -> tuple[int, bytearray, bytearray, bytearray, bytearray, bytearray]:
    """Return the root, nodes, edges, marked nodes, persistent ids and frames, as outline.c lays
    them out. Raise OverflowError if that takes more than `budget` bytes."""

def digest_rows(exported: tuple[Any, Any], salt: bytes, positions: Buffer, /) -> bytes:
    """Return 16 bytes for each of `positions`, which are 64-bit. `exported` is what a record
    batch's `__arrow_c_array__` gives. Raises TypeError for a layout that it cannot read."""

def index_keys(keys: Buffer, links: Buffer, /) -> None:
    """Fill `links`, which has two 32-bit numbers for each key of 16 bytes."""

def match_keys(keys: Buffer, links: Buffer, outputs: Buffer, stored: Buffer, /) -> bytes:
    """Return pairs of 32-bit indexes, into `keys` and `stored`, at which the two are equal. Only
    keys whose number in `outputs` is -1 take part, each at most once."""

def before_full_collection(function: _Callback, phase: str, info: dict[str, int], /) -> Any:
    """Call `function` if these arguments of a `gc` callback say that a full collection starts."""

def create_ram_file(name: str, /) -> int: ...
def seal_ram_file(descriptor: int, /) -> None: ...

# Stored pickles name the rest. See docs/contributing/formats.md.
def _record(version: Any, kind: Any, arguments: Any, /) -> Record: ...
def _safe_record(version: Any, kind: Any, arguments: Any, /) -> Record: ...
def _function(record: Record, original: Any, /) -> Any: ...
def _method(record: Record, function: Any, owner: Any, /) -> Any: ...
def _forward(record: Record, owner: Any, /) -> Any: ...
def _named(record: Record, module: str, qualname: str, depth: int, /) -> Any: ...
def _module(record: Record, original: Any = ..., /) -> Any: ...
def _in_place(record: Record, cls: type, /) -> Any: ...
def _in_place_from(
    record: Record, create: _Callback, arguments: tuple[Any, ...], has_state: bool, /
) -> Any: ...
