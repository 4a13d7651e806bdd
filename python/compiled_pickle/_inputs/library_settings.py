"""The published settings of a few libraries that can change a value, if not at their defaults.

Each is read only if its library is imported, since until then it has its default.
"""

import sys
from collections.abc import Callable
from typing import Any

from .._torch import ambient


def _differing(now: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: now[name] for name in defaults if name in now and now[name] != defaults[name]}


_NUMPY_PRINTING = {
    **{"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False},
    **{"nanstr": "nan", "infstr": "inf", "sign": "-", "floatmode": "maxprec", "legacy": False},
    "formatter": None,
}
#: Defaults of scikit-learn. Its other settings change only speed, memory use or display.
_SKLEARN = {
    **{"assume_finite": False, "print_changed_only": True, "array_api_dispatch": False},
    **{"transform_output": "default", "enable_metadata_routing": False},
    "sparse_interface": "spmatrix",
}


def _numpy(numpy: Any) -> dict[str, Any]:
    raised = {f"seterr.{name}": how for name, how in numpy.geterr().items() if how == "raise"}
    return _differing(numpy.get_printoptions(), _NUMPY_PRINTING) | raised


def _pandas(pandas: Any) -> dict[str, Any]:
    """Read pandas' private tables, which every version has. `get_option` warns for some names."""
    module, found = sys.modules["pandas._config.config"], {}
    for name, option in module._registered_options.items():
        value = module._global_config
        for part in name.split("."):
            value = value[part]
        if value != option.defval and not name.startswith(("plotting.", "styler.", "mode.chained")):
            found[name] = value
    return found


def _decimal(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    defaults = {"prec": 28, "rounding": decimal.ROUND_HALF_EVEN, "Emin": -999999, "Emax": 999999}
    defaults |= {
        "capitals": 1,
        "clamp": 0,
        "traps": ["DivisionByZero", "InvalidOperation", "Overflow"],
    }
    now = {name: getattr(context, name) for name in defaults}
    now["traps"] = sorted(signal.__name__ for signal, is_on in context.traps.items() if is_on)
    return _differing(now, defaults)


_READERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "torch": ambient.numeric_settings,
    "numpy": _numpy,
    "sklearn": lambda sklearn: _differing(sklearn.get_config(), _SKLEARN),
    "pandas": _pandas,
    "decimal": _decimal,
}


def current() -> dict[str, Any]:
    """Return the settings that are not at their defaults, by "library.setting"."""
    used = (name for name in _READERS if name in sys.modules)
    return {f"{n}.{k}": value for n in used for k, value in _READERS[n](sys.modules[n]).items()}
