"""The libraries that helpers are commonly decorated, annotated and logged with."""

import gc
from typing import Any

from .. import definitions, plans
from ..rules import IGNORE, Method, Rule, Rules


def _proxy_attributes(proxy: Any) -> dict[str, Any]:
    """Return a wrapt proxy's own attributes. It forwards `__dict__`, so that is found through
    gc."""
    names = ("__wrapped__", "_self_wrapper", "_self_instance", "_self_enabled", "_self_binding")
    found = {name: getattr(proxy, name, None) for name in names}
    own = (each for each in gc.get_referents(proxy) if type(each) is dict)
    return found | {k: v for each in own for k, v in each.items() if str(k).startswith("_self_")}


_PROXY = Rule(Method.ATTRIBUTES, _proxy_attributes, is_value=False)

RULES: Rules = {
    "wrapt:ObjectProxy": _PROXY,
    "_wrappers.ObjectProxy": _PROXY,
    "builtins.ObjectProxy": _PROXY,  # its C class names no module in older versions
    "loguru:Logger": IGNORE,
    **dict.fromkeys(["rich:Console", "rich:Progress"], IGNORE),
    # A progress bar holds the time. What it goes through is all that can reach a result.
    "tqdm:tqdm": Rule(Method.ATTRIBUTES, lambda bar: {"iterable": vars(bar).get("iterable")}),
}


def _beartype_stand_in(wrapper: Any) -> object:
    """Return what counts in place of beartype's wrapper, whose code holds addresses."""
    settings = (wrapper.__kwdefaults__ or {}).get("__beartype_conf")
    own = {name: value for name, value in vars(wrapper).items() if "beartype" not in name}
    return ("beartype", repr(settings), own) if "__wrapped__" in own else None


def _attrs_stand_in(method: Any) -> object:
    """Return a constant for attrs' generated `__hash__`, whose code varies with the hash seed."""
    return "attrs.__hash__" if method.__name__ == "__hash__" else None


def install() -> None:
    definitions.stand_ins.update({"<@beartype": _beartype_stand_in, "<attrs ": _attrs_stand_in})
    definitions.memo_keepers.update({"beartype", "jaxtyping", "loguru"})
    plans.memo_variables.add("_TYPE_ATTR_CACHE_NAME")  # beartype's memo for each class
    plans.ignored_everywhere.add("_attrs_cached_hash")
