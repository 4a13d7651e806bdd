import pickle
from collections.abc import Callable, Container
from typing import Any, Literal, final

from typing_extensions import TypedDict, Unpack

FORMAT_VERSION: int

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

class _Bindings(TypedDict, total=False):
    # Recognising wrappers: `_torch/dynamo.py`, `_torch/modules.py` and `_torch/records.py`.
    wrapper_codes: tuple[Any, ...]  # (code, the original's cell, the context's cell or None)
    inline_code: Any  # of the frame that torch adds around what Dynamo would skip
    wrapper_types: tuple[type, ...]
    module_type: type
    module_defaults: frozenset[str]  # the attributes of every nn.Module
    record_of: _Callback
    # Torch's names and marks: `_torch/names.py`.
    original_name: str
    key_segment: str
    children_name: str
    context_names: tuple[str, ...]
    in_place_name: str
    call_name: str
    lazy_check_name: str
    carrier_name: str
    wrapper_internals: frozenset[str]
    module_marks: frozenset[str]
    function_marks: frozenset[str]
    # Saving and loading.
    safe_arguments: dict[str, object]
    admit: _Callback
    check_picklable: _Callback
    lazy_function: _Callback
    lazy_module: _Callback
    compile_in_place: _Callback
    reduce_kernels: _Callback
    reduce_carrying: _Callback
    # The walk: `_fingerprint/`.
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
    # Modules and tensors in the walk: `_torch/rules/modules.py` and `_torch/rules/tensors.py`.
    module_roles: dict[str, int]
    with_plain_hooks: _Callback
    tensor_checks: tuple[tuple[_Callback, object], ...]  # what a dense tensor answers
    memory_checks: tuple[tuple[_Callback, object], ...]  # and one that can be read in place
    tensor_parts: _Callback
    tensor_pieces: _Callback

def bind(**bindings: Unpack[_Bindings]) -> None: ...
def recognise(obj: object, /) -> tuple[Record, Any] | None: ...
def wrapper_state(wrapper: object, /) -> dict[str, Any]: ...
def reduce_module(module: object, protocol: int, /) -> Any: ...
def deepcopy_function(function: _Callback, memo: dict[Any, Any], /) -> Any: ...
def pickler_hook(by_reference: _Callback | None, next: _Callback | None, /) -> _Callback: ...
def items_hook(keys: frozenset[str], filter: _Callback, next: _Callback, /) -> _Callback: ...
def set_attribute(cls: type, name: str, value: object = ..., /) -> None: ...

# `walk` is a Walk of `_fingerprint/walks.py`.
def fingerprint(obj: object, compile_args: bool, walk: object, /) -> str | None: ...
def describe(obj: object, compile_args: bool, walk: object, /) -> tuple[int, list[Any]]: ...
def uses_torch(obj: object, walk: object, /) -> bool: ...
def still_holds(owner: object, values: tuple[object, ...], /) -> bool: ...
def plain_key(
    key: str, wrappers: Container[str] | None = None, *, of_module: bool = False
) -> str: ...

# Stored pickles name the rest. See docs/formats.md.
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
