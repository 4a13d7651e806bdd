"""The libraries that helpers are commonly decorated, annotated and logged with."""

import gc
from typing import Any

from .._fingerprint.rules import IGNORE, Method, Rule, Rules


def _proxy_attributes(proxy: Any) -> dict[str, Any]:
    """A proxy passes on any other name, even __dict__ and __class__."""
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
}
