"""Holds the settings, and carries them to worker processes."""

import base64
import dataclasses
import json
import os
import pickle
import re
from collections.abc import Callable
from typing import Any

ENVIRONMENT_VARIABLE = "COMPILED_PICKLE_SETTINGS"
_MAX_SENT_BYTES = 16_384  # the operating system limits the environment's size
_SIZE = re.compile(r"\s*(\d{1,30}(?:\.\d{1,30})?)\s*(?:([KMGTP])(i?))?B?\s*", re.IGNORECASE)


def parse_size(size: int | str) -> int:
    """Return a number of bytes. "1GB" is 1000**3 and "1GiB" is 1024**3, as in Datasets."""
    if type(size) not in (int, str):
        raise TypeError(f'a size is a number of bytes or a text such as "20GB", not {size!r}')
    if (match := _SIZE.fullmatch(str(size))) is None:
        raise ValueError(f'{size!r} is not a size; write it as "20GB", "500MiB" or 0')
    power = "_KMGTP".index((match[2] or "_").upper())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


@dataclasses.dataclass(frozen=True)
class SentOverrides:
    """The parent's `on_load` dict. It stays pickled until a load needs it, since a backend may live
    in a module that is still being imported."""

    pickled: str | None
    fault: str | None

    def open(self) -> dict[str, Any]:
        if self.pickled is None:
            raise pickle.UnpicklingError(
                f"the parent's configure(on_load=...) could not reach this process ({self.fault}); "
                "name the backend, or define it at the top level of a module"
            )
        return pickle.loads(base64.b64decode(self.pickled))


@dataclasses.dataclass(frozen=True)
class Settings:
    datasets: str = "torch"
    on_load: str | dict[str, Any] | SentOverrides | None = None
    portable_state_dicts: bool = False
    load_kernels: bool = True
    explain_misses: bool | None = None
    ignore: tuple[str, ...] = ()
    observe: bool = True
    row_cache_size: int = 20 * 10**9

    def __post_init__(self) -> None:
        object.__setattr__(self, "row_cache_size", parse_size(self.row_cache_size))
        if self.datasets not in ("torch", "all", "off"):
            raise ValueError(f"datasets must be 'torch', 'all' or 'off', not {self.datasets!r}")
        if not (self.on_load in (None, "eager") or isinstance(self.on_load, dict | SentOverrides)):
            raise ValueError(
                f"on_load must be None, 'eager' or a dict of arguments, not {self.on_load!r}"
            )
        if not isinstance(self.explain_misses, bool | None):
            raise TypeError(
                f"explain_misses must be True, False or None, not {self.explain_misses!r}"
            )
        patterns = self.ignore
        is_listed = isinstance(patterns, list | tuple | set | frozenset)
        if not is_listed or not all(isinstance(each, str) and each for each in patterns):
            raise TypeError(f"ignore must be a list of patterns, each a str, not {patterns!r}")
        object.__setattr__(self, "ignore", tuple(sorted(patterns)))
        if len(json.dumps(self.ignore)) > _MAX_SENT_BYTES:
            raise ValueError(f"the patterns to ignore must fit in {_MAX_SENT_BYTES} bytes")
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is bool and not isinstance(value, bool):
                raise TypeError(f"{field.name} must be True or False, not {value!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        # Settings are pickled only on their way into a new worker, where they take effect.
        return _adopt, (_encode(self),)


def _pickle_overrides(overrides: dict[str, Any]) -> SentOverrides:
    try:
        pickled = pickle.dumps(overrides)
    except Exception as error:
        return SentOverrides(None, str(error))
    if len(pickled) > _MAX_SENT_BYTES:
        return SentOverrides(None, f"its pickle is over {_MAX_SENT_BYTES} bytes")
    return SentOverrides(base64.b64encode(pickled).decode(), None)


def _encode(settings: Settings) -> str:
    fields = dict(vars(settings))
    on_load = settings.on_load
    if isinstance(on_load, dict):
        on_load = _pickle_overrides(on_load)
    if isinstance(on_load, SentOverrides):
        fields["on_load"] = [on_load.pickled, on_load.fault]
    return json.dumps(fields)


def _decode(text: str) -> Settings:
    try:
        fields = dict(json.loads(text))
        if isinstance(fields.get("on_load"), list):
            fields["on_load"] = SentOverrides(*fields["on_load"])
        return Settings(**fields)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{ENVIRONMENT_VARIABLE} does not hold settings: {error}") from error


def _adopt(text: str) -> Settings:
    settings = _decode(text)
    if _encode(settings) != _encode(current):
        publish(settings)
    return settings


def publish(settings: Settings) -> None:
    """Make `settings` current, here and in every worker that starts from now on."""
    global current
    import multiprocessing

    current = settings
    if settings == Settings():
        os.environ.pop(ENVIRONMENT_VARIABLE, None)
    else:
        os.environ[ENVIRONMENT_VARIABLE] = _encode(settings)
    # A fork server keeps the environment it began with, but each Process takes this dict along.
    vars(multiprocessing.current_process())["_config"]["compiled_pickle"] = settings
    for listener in listeners:
        listener()


current = _decode(os.environ.get(ENVIRONMENT_VARIABLE) or "{}")
listeners: list[Callable[[], object]] = []
