"""What the examples share: their text, and a sentence encoder compiled by Inductor."""

import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

import compiled_pickle
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what the model was made for; the rest of a longer passage is left out
GROUP = 8  # passages in one call of the model
MAX_FILE_BYTES = 1 << 30


def read_passages(path: Path | None) -> list[str]:
    """Each non-empty line of a UTF-8 file, or else the first paragraphs of Python's own help."""
    if path is None:
        from pydoc_data.topics import topics

        paragraphs = (p for name in sorted(topics) for p in re.split(r"\n\s*\n", topics[name]))
        return [" ".join(p.split()) for p in paragraphs if len(p) > 200][:256]
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            sys.exit(f"{path} is over 1 GiB, the most that this example reads into memory")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"{path} is not UTF-8 ({error.reason} at byte {error.start}); save it as UTF-8")
    if "\0" in text:
        sys.exit(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    lines = unicodedata.normalize("NFC", text).split("\n")
    passages = [" ".join(line.split()) for line in lines if line.strip()]
    return passages or sys.exit(f"{path} holds no text")


class Embedder:
    """Maps a batch of rows with "text" to unit vectors."""

    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        model = AutoModel.from_pretrained(MODEL).eval()
        # One graph serves every shape, and one set of kernels any number of cores.
        self.model = torch.compile(model, dynamic=True, options={"cpp.dynamic_threads": True})

    @compiled_pickle.rowwise  # so that a passage is reused whichever batch it was in
    def __call__(self, batch: dict[str, list[str]]) -> dict[str, Any]:
        # The cache notices that this is read, and computes the rows again when it changes.
        prefix = os.environ.get("EMBED_PREFIX", "")
        texts = [prefix + text for text in batch["text"]]
        # Passages of like length go through the model together, so that little is padding.
        order = torch.tensor([len(text) for text in texts]).argsort(descending=True, stable=True)
        groups = [self.encode([texts[index] for index in group]) for group in order.split(GROUP)]
        return {"embedding": torch.cat(groups)[order.argsort()].numpy()}

    @torch.no_grad()
    def encode(self, texts: list[str]) -> torch.Tensor:
        rows = texts * 2 if len(texts) == 1 else texts  # torch compiles a size of 1 separately
        tokens = self.tokenizer(
            rows, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        mask = tokens["attention_mask"]
        states = self.model(input_ids=tokens["input_ids"], attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask.unsqueeze(-1)).sum(1))[: len(texts)]
