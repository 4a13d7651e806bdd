"""configure(portable_state_dicts=True): every module's state dict has plain keys."""

import functools
from typing import Any

from .. import _settings
from .._hooks import when_imported
from .._torch import loading
from .state_dicts import is_saving, load_plain, save_plain


def _is_portable() -> bool:
    return _settings.current.portable_state_dicts


def _patch_modules(torch: Any) -> None:
    module_type = torch.nn.Module
    save, load = module_type.state_dict, module_type.load_state_dict

    @functools.wraps(save)
    def portable_save(self: Any, *args: Any, **kwargs: Any) -> Any:
        collect = functools.partial(save, self, *args, **kwargs)
        if not _is_portable() or is_saving.get():
            return collect()
        return save_plain(self, args[1] if len(args) > 1 else kwargs.get("prefix", ""), collect)

    @functools.wraps(load)
    def portable_load(self: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if not (_is_portable() or loading.loading_plain.get()):
            return load(self, state_dict, *args, **kwargs)
        # A class's own load_state_dict may call this again, for itself or for a child.
        return load_plain(self, state_dict, False, lambda plain: load(self, plain, *args, **kwargs))

    module_type.state_dict, module_type.load_state_dict = portable_save, portable_load


@functools.cache
def _install() -> None:
    when_imported("torch", "portable state dicts", _patch_modules)
    when_imported(
        "torch.distributed.checkpoint.state_dict",
        "portable state dicts in torch.distributed.checkpoint",
        lambda module: loading.accept_plain_names(module, _is_portable),
    )


def install_when_wanted() -> None:
    """nn.Module is left alone until the setting is first turned on."""
    _settings.listeners.append(lambda: _is_portable() and _install())
    _settings.listeners[-1]()
