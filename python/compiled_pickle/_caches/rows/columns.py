"""Turns what a transform returns into Arrow's arrays and back, so that Datasets' writer infers the
same features from a stored call as from the call itself."""

import sys
from collections.abc import Hashable
from typing import Any

import numpy
import pyarrow as pa
from datasets import Features, Image
from datasets.arrow_writer import TypedSequence

#: What a column's values were, where the writer treats them apart from lists.
_NUMPY, _TORCH, _IMAGE = "numpy", "torch", "image"
_SCALARS = frozenset({int, float, str, bool})
_TOLERANCE, _LOOSE_TOLERANCE = 1e-4, 2e-2
#: A clock's reading differs by little for its size.
_MOST_BETWEEN_DOUBLES = 1e-3


class UnstorableError(Exception):
    """Its message follows "since"."""


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _leaf(kind: pa.DataType) -> pa.DataType:
    return _leaf(kind.value_type) if _is_list(kind) or pa.types.is_fixed_size_list(kind) else kind


def is_flat(kind: pa.DataType) -> bool:
    """Whether the writer does no more than cast values to this type."""
    return not (pa.types.is_nested(_leaf(kind)) or isinstance(_leaf(kind), pa.BaseExtensionType))


def signature(value: Any) -> Any:
    """Return what values must have in common to share an array without changing their type."""
    if type(value) in _SCALARS:
        return type(value)
    if isinstance(value, list | tuple):
        kinds = frozenset(map(type, value))
        return kinds if kinds <= _SCALARS else frozenset(map(signature, value))
    if isinstance(value, dict):
        return tuple((name, signature(each)) for name, each in value.items())
    return type(value), getattr(value, "dtype", None), getattr(value, "ndim", None)


def _kind_of(values: Any) -> str:
    first: Any = next((each for each in values if each is not None), None)
    torch = sys.modules.get("torch")
    if isinstance(first, numpy.ndarray):
        return _NUMPY
    if torch is not None and torch.is_tensor(first) and first.ndim:
        return _TORCH
    return _IMAGE * isinstance(first, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _python_values(array: pa.Array) -> list[Any]:
    """As `to_pylist`, but a number keeps a dtype that Python lacks."""
    kind = array.type
    is_number = pa.types.is_integer(_leaf(kind)) or pa.types.is_floating(_leaf(kind))
    if is_flat(kind) and (not is_number or _leaf(kind) in (pa.int64(), pa.float64())):
        return list(array.to_pylist())
    present = array.drop_null()
    found: list[Any]
    if pa.types.is_struct(kind):
        fields = map(_python_values, present.flatten())
        names = [field.name for field in kind]
        found = [dict(zip(names, each, strict=True)) for each in zip(*fields, strict=True)]
    elif _is_list(kind):
        items, ends = _python_values(present.flatten()), numpy.cumsum(present.value_lengths())
        found = [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    else:
        found = list(present.to_numpy(zero_copy_only=False))
    values = iter(found)
    return [next(values) if is_valid else None for is_valid in array.is_valid().to_pylist()]


def _as_array(value: pa.Scalar, kind: str) -> Any:
    """One that is ragged or has gaps can only have been made of lists."""
    items, shape = value.values, [len(value.values)]
    while _is_list(items.type) and not items.null_count:
        if len(lengths := items.value_lengths().unique()) > 1:
            break
        shape.append(lengths[0].as_py() if len(lengths) else 0)
        items = items.flatten()
    if pa.types.is_nested(items.type) or items.null_count:
        return _python_values(value.values)
    found = items.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
    return sys.modules["torch"].from_numpy(found) if kind == _TORCH else found


def values_of(array: pa.Array, kind: str) -> list[Any]:
    if kind == _IMAGE:
        return [each and Image().decode_example(each) for each in array.to_pylist()]
    if not kind or not _is_list(array.type):
        return _python_values(array)
    return [_as_array(each, kind) if each.is_valid else None for each in array]


class Converter:
    """`options` are what Datasets' writer is given on values of mixed types."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._is_faithful: dict[Hashable, bool] = {}

    def _convert(self, values: Any) -> tuple[pa.Array, Any]:
        sequence = TypedSequence(values, **self._options)
        return pa.array(sequence), sequence.get_inferred_type()

    def _comes_back(self, array: pa.Array, feature: Any, kind: str) -> bool:
        for part in (array.drop_null()[:4], array):
            again, inferred = self._convert(values_of(part, kind))
            is_same = Features(value=inferred) == Features(value=feature)
            if is_same and again.type == part.type and (kind != _IMAGE or again.equals(part)):
                return True
        return False

    def array_of(self, name: str, values: Any) -> tuple[pa.Array, str]:
        """Return a copy, and what `values_of` needs to know. Raises UnstorableError."""
        try:
            (array, feature), kind = self._convert(values), _kind_of(values)
            if (key := (array.type, kind)) not in self._is_faithful:
                self._is_faithful[key] = self._comes_back(array, feature, kind)
            if self._is_faithful[key]:
                return pa.concat_arrays([array]), kind
        except (TypeError, ValueError, OverflowError, AttributeError, pa.ArrowException):
            pass
        raise UnstorableError(f"the values of {name!r} would not come back from Arrow as they are")


def _floats_are_close(first: Any, second: Any, tolerance: float) -> bool:
    finite = numpy.concatenate([each[numpy.isfinite(each)] for each in (first, second)])
    allowed = tolerance * numpy.abs(finite).max(initial=0)
    with numpy.errstate(over="ignore"):
        if (finite.astype(numpy.float32) != finite).any():
            allowed = min(allowed, _MOST_BETWEEN_DOUBLES)
    return numpy.allclose(first, second, rtol=0, atol=allowed, equal_nan=True)


def are_close(first: pa.Array, second: pa.Array, *, is_loose: bool) -> bool:
    """Whether they differ by no more than floating-point arithmetic may, which is `is_loose` when
    it has few digits and the batches differ."""
    if not first.is_valid().equals(second.is_valid()):
        return False
    kinds = first.type, second.type
    if all(_is_list(each) or pa.types.is_fixed_size_list(each) for each in kinds):
        is_alike = first.value_lengths().equals(second.value_lengths())
        return is_alike and are_close(first.flatten(), second.flatten(), is_loose=is_loose)
    if first.type == second.type and pa.types.is_struct(first.type):
        pairs = zip(first.flatten(), second.flatten(), strict=True)
        return all(are_close(*pair, is_loose=is_loose) for pair in pairs)
    if all(map(pa.types.is_floating, kinds)):
        first, second = (x.to_numpy(zero_copy_only=False).astype(float) for x in (first, second))
        return _floats_are_close(first, second, _LOOSE_TOLERANCE if is_loose else _TOLERANCE)
    return bool(first.to_pylist() == second.to_pylist())
