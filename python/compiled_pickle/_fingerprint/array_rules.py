"""What counts in NumPy's objects, and how to read arrays whose bytes are not their values."""

import pickle
import sys
from typing import Any

from .._attributes import attributes_of
from .rules import Method, Rule, Rules, UnreadableError, state


def array_parts(array: Any) -> tuple[Any, ...]:
    import numpy

    array = numpy.asarray(array)
    dtype = array.dtype
    if dtype.names is not None:  # there may be padding between the fields
        return "fields", tuple((name, array[name]) for name in dtype.names)
    if dtype.kind == "c":
        return "complex", array.real, array.imag
    if dtype.type is numpy.longdouble:  # x86 pads ten bytes to sixteen
        size = 10 if numpy.finfo(dtype).nmant == 63 else dtype.itemsize
        native = array.astype(dtype.newbyteorder("="), copy=False)
        return "longdouble", native[..., None].view(numpy.uint8)[..., :size]
    if dtype.hasobject:
        return str(dtype), tuple(array.flat)
    return dtype.name, array.view(f"V{dtype.itemsize}")


def _subclass_attributes(array: Any) -> dict[str, Any]:
    import numpy

    return {**attributes_of(array), "data": array.view(numpy.ndarray)}


def _array_rule(cls: type) -> Rule:
    import numpy

    if cls in (numpy.ndarray, numpy.memmap):
        return Rule(Method.ARRAY, counts_as=numpy.ndarray, is_value=False)
    return Rule(Method.ATTRIBUTES, _subclass_attributes, is_value=False)


def _masked_attributes(array: Any) -> dict[str, Any]:
    import numpy

    # Reading fill_value stores it, so ask a view.
    fill_value = None if array is numpy.ma.masked else array.view().fill_value
    return {
        "data": array.view(numpy.ndarray),
        "mask": numpy.ma.getmaskarray(array).view(),
        "fill_value": fill_value,
        "hardmask": array.hardmask,
    }


def _scalar_state(scalar: Any) -> Any:
    import numpy

    if scalar.dtype.kind == "V" or scalar.dtype.char in "gG":
        return numpy.array(scalar)
    return scalar.dtype.str[1:], scalar.tobytes()


def _ufunc_name(ufunc: Any) -> tuple[str, str]:
    """Return the package and name of a ufunc, if that name leads back to it. One made by
    `frompyfunc` has no such name, and hides the function that it calls."""
    name = ufunc.__name__
    for home in ("numpy", "scipy.special", "scipy.special._ufuncs", "numpy._core.umath"):
        if vars(sys.modules.get(home, sys)).get(name) is ufunc:
            return home.partition(".")[0], name
    try:
        pickle.dumps(ufunc)
    except pickle.PicklingError as error:
        raise UnreadableError("its name does not lead to it") from error
    return "", name


RULES: Rules = {
    "numpy.ndarray": _array_rule,
    "numpy:MaskedArray": Rule(
        Method.ATTRIBUTES, _masked_attributes, is_value=False, omits_attributes=True
    ),
    "numpy.generic": state(_scalar_state, is_value=True),
    "numpy.dtype": state(repr, is_value=True),
    "numpy.ufunc": state(_ufunc_name, is_value=True),
    "numpy:vectorize": Rule(ignored=["_ufunc"]),
}
