"""The patches that keep `_orig_mod` out of checkpoints."""

from .. import _settings
from .._patching import Patch, Table, announce

PLAIN_KEYS = "plain keys are first loaded"
PORTABLE = "`portable_state_dicts` is first on"

SAVED_CLASSES = (
    "transformers.modeling_utils:PreTrainedModel",
    "peft.peft_model:PeftModel",
    "diffusers.models.modeling_utils:ModelMixin",
    "huggingface_hub.hub_mixin:ModelHubMixin",
)

# A target is patched once, so the features that need the same one name the same function.
_LOAD = "loading:load_state_dict"
_HOTSWAP = "peft.utils.hotswap:hotswap_adapter_from_state_dict"

TABLE: Table = {
    "dropped_keys": [
        Patch(
            "torch:nn.Module.load_state_dict",
            "Warns when `strict=False` drops keys only because of `_orig_mod`",
            wrap=_LOAD,
        ),
    ],
    "save_pretrained": [
        *(
            Patch(
                f"{target}.save_pretrained",
                "Writes keys that `from_pretrained` loads",
                wrap=f"libraries.{target.partition('.')[0]}:save_pretrained",
            )
            for target in SAVED_CLASSES
        ),
        Patch(
            "torch:nn.Module.load_state_dict",
            "Reads those keys back into such a model that has compiled parts",
            wrap=_LOAD,
        ),
        *(
            Patch(
                target,
                "Reads those keys back into such a model that has compiled parts",
                wrap=f"libraries.{function}",
                is_optional=True,
            )
            for target, function in (
                (
                    "transformers.modeling_utils:convert_and_load_state_dict_in_model",
                    "transformers:load_weights",
                ),
                ("transformers.trainer_utils:load_sharded_checkpoint", "transformers:load_shards"),
                (_HOTSWAP, "peft:hotswap"),
            )
        ),
        Patch(
            "peft.utils.save_and_load:set_peft_model_state_dict",
            "The same, for PEFT's loaders",
            wrap="libraries.peft:set_state_dict",
            aliases=tuple(
                f"peft{module}:set_peft_model_state_dict"
                for module in ("", ".utils", ".peft_model")
            ),
            after="peft",
        ),
        Patch(
            "accelerate.utils.modeling:load_checkpoint_in_model",
            "The same, for Accelerate's loader",
            wrap="libraries.accelerate:load_checkpoint",
            aliases=tuple(
                f"accelerate{module}:load_checkpoint_in_model"
                for module in ("", ".utils", ".big_modeling")
            ),
            after="accelerate",
        ),
        Patch(
            "accelerate.utils.modeling:load_state_dict",
            "The same, for Accelerate's loader",
            wrap="libraries.accelerate:read_checkpoint",
            aliases=("accelerate.utils:load_state_dict",),
            after="accelerate",
        ),
    ],
    "plain_keys": [
        Patch(
            "torch:nn.Module._load_from_state_dict",
            "Passes a compiled module's keys on to its original",
            wrap="state_dicts:load_own_keys",
            event=PLAIN_KEYS,
        ),
    ],
    "portable_state_dicts": [
        Patch(
            "torch:nn.Module.state_dict",
            "Writes keys without `_orig_mod`",
            wrap="portable:state_dict",
            event=PORTABLE,
        ),
        Patch(
            "torch:nn.Module.load_state_dict",
            "Reads keys with or without `_orig_mod`",
            wrap=_LOAD,
            event=PORTABLE,
        ),
        Patch(
            "torch.distributed.checkpoint.state_dict:_get_fqns",
            "It insists that a compiled module's keys have `_orig_mod`",
            wrap="portable:qualified_names",
            event=PORTABLE,
        ),
        Patch(
            "peft.utils.integrations:_TORCH_WRAPPER_NAMES",
            "PEFT would look for keys with `_orig_mod`, and save an empty adapter",
            make="libraries.peft:WrapperNames",
            event=PORTABLE,
            is_optional=True,
        ),
        Patch(
            _HOTSWAP,
            "PEFT would look for keys with `_orig_mod`, and fail to swap an adapter",
            wrap="libraries.peft:hotswap",
            event=PORTABLE,
            is_optional=True,
        ),
    ],
}


def announce_if_portable() -> None:
    """`state_dict` is left alone until the setting is first turned on."""
    if _settings.current.portable_state_dicts:
        announce(PORTABLE)
