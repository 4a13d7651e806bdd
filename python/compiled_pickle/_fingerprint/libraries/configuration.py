"""Configuration that absl and gin hold for the user's code."""

import sys
from typing import Any

from .. import definitions, surroundings
from ..rules import Method, Rule, Rules, state


def _flag_values(flags: Any) -> dict[str, Any]:
    """Return the flags' values, without absl's own (such as verbosity), which change no result."""
    by_module = flags.flags_by_module_dict()
    own = {flag.name for name in by_module if name.startswith("absl.") for flag in by_module[name]}
    return {name: flags[name].value for name in flags if flags[name].name not in own}


def _gin_configuration() -> dict[str, Any]:
    config = sys.modules.get("gin.config")
    if config is None:
        return {}
    found = {
        f"gin.{'/'.join(filter(None, [scope, selector]))}.{name}": value
        for (scope, selector), parameters in config._CONFIG.items()
        for name, value in parameters.items()
    }
    found |= {f"gin.%{name}": v for name, v in config._CONSTANTS.items() if name != "gin.REQUIRED"}
    if scope := config.current_scope():
        found["gin.scope"] = tuple(scope)
    return found


def _reference_state(reference: Any) -> Any:
    return tuple(reference.scopes), reference.evaluate, reference.configurable.wrapped


RULES: Rules = {
    "absl:FlagValues": Rule(Method.ATTRIBUTES, _flag_values),
    "absl:FlagHolder": state(lambda holder: (holder.name, holder._flagvalues[holder.name].value)),
    "gin:ConfigurableReference": state(_reference_state),
}


def install() -> None:
    surroundings.configurations["gin"] = _gin_configuration
    definitions.memo_keepers.add("gin")  # it also logs each parameter that has been used
    surroundings.configuration_globals.add("absl.flags.FLAGS")
