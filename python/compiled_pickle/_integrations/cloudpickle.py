"""cloudpickle, whose own reducer_override hides the one on pickle's Pickler."""

import functools
import sys
from typing import Any

from .. import _core
from .._torch.names import without_copied_marks

COPIES = (
    "cloudpickle",
    "joblib.externals.cloudpickle",
    "pyspark.cloudpickle",
    "ray.cloudpickle",
    "srsly.cloudpickle",
)

_patched: set[type] = set()


def install(cloudpickle: Any) -> None:
    pickler = cloudpickle.CloudPickler
    if pickler in _patched:  # a package's copy may be no more than another name for it
        return
    _patched.add(pickler)
    by_reference = vars(sys.modules[pickler.__module__])["_should_pickle_by_reference"]
    reduce_function = pickler._dynamic_function_reduce

    @functools.wraps(reduce_function)
    def reduce_without_marks(self: Any, function: Any) -> tuple[Any, ...]:
        create, arguments, (attributes, slots), *rest = reduce_function(self, function)
        return create, arguments, (without_copied_marks(attributes), slots), *rest

    pickler._dynamic_function_reduce = reduce_without_marks
    hook = _core.pickler_hook(by_reference, pickler.reducer_override)
    _core.set_method(pickler, "reducer_override", hook)
