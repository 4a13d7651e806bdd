"""pandas values, however their columns are grouped in memory."""

from typing import Any

from ..rules import Method, Rule, Rules


def _values(series: Any) -> Any:
    import numpy

    return series.to_numpy().view() if isinstance(series.dtype, numpy.dtype) else series.array[:]


def _shared_attributes(value: Any) -> dict[str, Any]:
    own = {name: getattr(value, name, None) for name in value._metadata}
    return {**own, "index": value.index, "attrs": dict(value.attrs)}


def _series_attributes(series: Any) -> dict[str, Any]:
    return {**_shared_attributes(series), "values": _values(series)}


def _frame_attributes(frame: Any) -> dict[str, Any]:
    values = tuple(_values(frame.iloc[:, index]) for index in range(frame.shape[1]))
    return {**_shared_attributes(frame), "columns": frame.columns, "values": values}


def _index_attributes(index: Any) -> dict[str, Any]:
    found = {"names": tuple(index.names), "freq": getattr(index, "freqstr", None)}
    if type(index).__name__ == "RangeIndex":
        return {**found, "values": range(index.start, index.stop, index.step)}
    levels = (index.get_level_values(level) for level in range(index.nlevels))
    return {**found, "values": tuple(map(_values, levels))}


def _categorical_attributes(array: Any) -> dict[str, Any]:
    return {"categories": array.categories, "ordered": array.ordered, "codes": array.codes}


def _time_attributes(array: Any) -> dict[str, Any]:
    return {"dtype": str(array.dtype), "values": array.asi8}


RULES: Rules = {
    "pandas:DataFrame": Rule(Method.ATTRIBUTES, _frame_attributes, omits_attributes=True),
    "pandas:Series": Rule(Method.ATTRIBUTES, _series_attributes, omits_attributes=True),
    "pandas:Index": Rule(Method.ATTRIBUTES, _index_attributes, is_value=True),
    "pandas:Categorical": Rule(Method.ATTRIBUTES, _categorical_attributes),
    "pandas:DatetimeLikeArrayMixin": Rule(Method.ATTRIBUTES, _time_attributes),
    "pandas:ExtensionArray": Rule(ignored=["_cache", "_readonly"]),
    "pandas:ExtensionDtype": Rule(ignored=["_cache"]),
}
