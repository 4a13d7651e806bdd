"""The text libraries that Datasets has special cases for: regex, tiktoken and spaCy."""

from collections.abc import Iterator
from typing import Any

from ..rules import Method, Rule, Rules, state


def _pattern_state(pattern: Any) -> tuple[Any, ...]:
    return pattern.pattern, pattern.flags, tuple(sorted(pattern.named_lists.items()))


def _encoding_state(encoding: Any) -> tuple[Any, ...]:
    return encoding.name, encoding._pat_str, encoding._mergeable_ranks, encoding._special_tokens


def _language_bytes(language: Any) -> Iterator[bytes]:
    """Yield a spaCy pipeline's bytes, without the vocabulary's words, which grow with use."""
    yield language.config.to_bytes()
    yield language.to_bytes(exclude=["vocab", "meta.json"])
    yield language.vocab.vectors.to_bytes(exclude=["strings"])
    yield language.vocab.lookups.to_bytes()


class _Packed:
    """A spaCy pipeline's own serialised form, made only if a digest is wanted."""

    def __init__(self, language: Any) -> None:
        self.language = language


def _language_state(language: Any) -> tuple[Any, ...]:
    """Return a pipeline's state. spaCy cannot serialise the user's components, so add those."""
    own = [
        (name, component)
        for name, component in language.pipeline
        if not type(component).__module__.startswith("spacy.")
    ]
    return _Packed(language), tuple(language.pipe_names), tuple(own)


RULES: Rules = {
    "_regex.Pattern": state(_pattern_state, is_value=True),
    "tiktoken:Encoding": state(_encoding_state),
    "spacy:Language": state(_language_state),
    f"{__name__}._Packed": Rule(
        Method.STREAM, lambda packed: _language_bytes(packed.language), counts_as=bytes
    ),
}
