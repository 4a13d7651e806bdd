"""Leaves out what use changes in a Hugging Face model or tokenizer without changing results."""

import sys
from collections.abc import Iterator
from types import GetSetDescriptorType
from typing import Any

from ..._attributes import dict_of
from .. import surroundings
from ..patched import holds_users_code
from ..rules import Method, Rule, Rules
from ..torch_rules import modules, tensors
from ..torch_rules.modes import as_if_in_eval

_REGISTRIES = (
    ("modeling_utils", "ALL_ATTENTION_FUNCTIONS"),
    ("masking_utils", "ALL_MASK_ATTENTION_FUNCTIONS"),
    ("activations", "ACT2FN"),
)
_SAMPLED_TOKENS = 64


class _Backend:
    """Marks the Rust tokenizer inside a transformers one, whose padding and truncation do not count
    because each call sets them. In a Rust tokenizer on its own, they do count."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer


def _backend_bytes(backend: _Backend) -> Iterator[memoryview]:
    text = backend.tokenizer.to_str().encode()
    # The version, the truncation and the padding come before this key.
    yield memoryview(text)[text.index(b'"added_tokens":') :]


def _tokenizer_attributes(tokenizer: Any) -> dict[str, Any]:
    found = dict(vars(tokenizer))
    if hasattr(found.get("_tokenizer"), "no_truncation"):
        found["_tokenizer"] = _Backend(found["_tokenizer"])
    return found


def _rust_bytes(tokenizer: Any) -> Iterator[bytes]:
    yield tokenizer.to_str().encode()
    yield bytes([getattr(tokenizer, "encode_special_tokens", False)])


def _backend_outline(backend: _Backend) -> Iterator[bytes]:
    """All but the vocabulary, which only training or another model changes. That is sampled."""
    tokenizer = backend.tokenizer
    model, size = tokenizer.model, tokenizer.get_vocab_size(with_added_tokens=False)
    members = vars(type(model)).items()
    options = [getattr(model, k) for k, v in members if type(v) is GetSetDescriptorType]
    sample = [model.id_to_token(n) for n in range(size - 1, -1, -1 - size // _SAMPLED_TOKENS)]
    added = tokenizer.get_added_tokens_decoder()
    yield ascii([type(model), size, options, sample, added]).encode()
    for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        yield b"" if (part := getattr(tokenizer, name)) is None else part.__getstate__()


def _rust_outline(tokenizer: Any) -> Iterator[bytes]:
    yield from _backend_outline(_Backend(tokenizer))
    splits = getattr(tokenizer, "encode_special_tokens", False)
    yield ascii([tokenizer.padding, tokenizer.truncation, splits]).encode()


def _as_if_saved(model: Any, walk: Any) -> dict[str, Any]:
    """Count the config as save_pretrained leaves it, with the model's class and dtype written
    in."""
    dtypes = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    if (config := vars(model).get("config")) is not None and (dtype := next(dtypes, None)):
        name = type(model).__name__.removeprefix("FSDP")
        saved = {"architectures": [name], "dtype": dtype, "torch_dtype": dtype}
        if not walk.overrides.get(id(config)):
            own = ((key, value) for key, value in vars(config).items() if key in saved)
            walk.replaced += tuple((key, value) for key, value in own if value != saved[key])
        walk.override(config, **saved)
    return {}


def _registered_functions() -> dict[str, Any]:
    """Return the user's attention and activation functions, which a config can choose by name."""
    found: dict[str, Any] = {}
    for module, name in _REGISTRIES:
        registry = dict_of(sys.modules.get(f"transformers.{module}")).get(name)
        tables = [dict.items(registry)] if isinstance(registry, dict) else []
        tables += [
            getattr(registry, each, {}).items() for each in ("_global_mapping", "_local_mapping")
        ]
        items = (item for table in tables for item in table)
        found |= {f"transformers.{name}[{k!r}]": v for k, v in items if holds_users_code(v)}
    return found


def _in_eval(model: Any, walk: Any) -> dict[str, Any]:
    """Count a sentence model as in eval mode, which encode() puts it in."""
    as_if_in_eval(model, walk)
    return {}


def _untimed_state(state: Any) -> dict[str, Any]:
    """Return a TrainerState's attributes, without the timings in its log."""
    timings = ("_runtime", "_per_second", "_preparation_time")
    history = [
        {k: v for k, v in log.items() if not k.endswith(timings)} for log in state.log_history
    ]
    return vars(state) | {"log_history": history}


#: generate() keeps these, and makes them anew whenever they do not suit its arguments.
_GENERATION_MEMOS = ["_compiled_call", "_last_compile_config", "_previous_max_cache_length"]
_SENTENCE_MODEL = Rule(ignored=["model_card_data"], extra=_in_eval)

RULES: Rules = {
    "transformers:PreTrainedTokenizerBase": Rule(
        Method.ATTRIBUTES, _tokenizer_attributes, ["cache", "deprecation_warnings"]
    ),
    f"{__name__}._Backend": Rule(
        Method.STREAM, _backend_bytes, counts_as=bytes, outline=_backend_outline
    ),
    "tokenizers:Tokenizer": Rule(Method.STREAM, _rust_bytes, outline=_rust_outline),
    "transformers:GenerationConfig": Rule(ignored=["_original_object_hash"]),
    "transformers:PreTrainedModel": Rule(
        ignored=["_output_capturing_hooks_installed", *_GENERATION_MEMOS], extra=_as_if_saved
    ),
    # The columns are in the order of a set. The rest is made anew for each prediction.
    "transformers:Trainer": Rule(ignored=["_signature_columns", "_eval_dataloaders"]),
    "transformers:TrainerState": Rule(Method.ATTRIBUTES, _untimed_state),
    "transformers:CallbackHandler": Rule(ignored=["train_dataloader", "eval_dataloader"]),
    "transformers:Pipeline": Rule(ignored=["call_count"]),
    "sentence_transformers:BaseModel": _SENTENCE_MODEL,
    "sentence_transformers:SentenceTransformer": _SENTENCE_MODEL,
}


def install() -> None:
    surroundings.configurations["transformers"] = _registered_functions
    # The first call with output_hidden_states=True leaves these hooks on every layer.
    modules.passive_hook_modules.add("transformers.utils.output_capturing")
    tensors.ignored_attributes.add("_is_hf_initialized")
