"""What using a Hugging Face model or tokenizer changes in it, without changing its results."""

from collections.abc import Iterator
from typing import Any

from .. import _stable_pickler
from .._fingerprint.rules import Method, Rule, Rules
from .._torch.rules import modules, tensors


class _Backend:
    """The Rust tokenizer inside a transformers one, which sets its padding and truncation anew
    for every call. In a Rust tokenizer that is used on its own, those two count."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer


def _backend_bytes(backend: _Backend) -> Iterator[bytes]:
    text = backend.tokenizer.to_str()
    # The version, the truncation and the padding come before this key.
    yield text[text.index('"added_tokens":') :].encode()


def _tokenizer_attributes(tokenizer: Any) -> dict[str, Any]:
    found = dict(vars(tokenizer))
    if hasattr(found.get("_tokenizer"), "no_truncation"):
        found["_tokenizer"] = _Backend(found["_tokenizer"])
    return found


def _rust_bytes(tokenizer: Any) -> Iterator[bytes]:
    yield tokenizer.to_str().encode()
    yield bytes([getattr(tokenizer, "encode_special_tokens", False)])


RULES: Rules = {
    "transformers:PreTrainedTokenizerBase": Rule(
        Method.ATTRIBUTES, _tokenizer_attributes, ["cache", "deprecation_warnings"]
    ),
    f"{__name__}._Backend": Rule(Method.STREAM, _backend_bytes, counts_as=bytes),
    "tokenizers:Tokenizer": Rule(Method.STREAM, _rust_bytes),
    "transformers:GenerationConfig": Rule(ignored=["_original_object_hash"]),
    "transformers:PreTrainedModel": Rule(ignored=["_output_capturing_hooks_installed"]),
    "transformers:Pipeline": Rule(ignored=["call_count"]),
    "sentence_transformers:BaseModel": Rule(ignored=["model_card_data"]),
    "sentence_transformers:SentenceTransformer": Rule(ignored=["model_card_data"]),
}


def install() -> None:
    # The first call with output_hidden_states=True leaves these hooks on every layer.
    modules.passive_hook_modules.add("transformers.utils.output_capturing")
    tensors.ignored_attributes.add("_is_hf_initialized")
    _stable_pickler.per_process_attributes["_original_object_hash"] = 0
