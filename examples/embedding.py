"""What the examples share: their text, and a sentence encoder compiled by Inductor."""

import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what the model was made for; the rest of a longer passage is left out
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
        # With dynamic threads, one set of kernels serves workers with any number of cores.
        self.model = torch.compile(model, options={"cpp.dynamic_threads": True})

    def __call__(self, batch: dict[str, list[str]]) -> dict[str, Any]:
        # The cache notices that this is read, and computes the rows again when it changes.
        prefix = os.environ.get("EMBED_PREFIX", "")
        # Every call has one shape, so that one graph serves them all.
        texts = [prefix + text for text in batch["text"]] + [""] * (-len(batch["text"]) % 8)
        tokens = self.tokenizer(
            texts, padding="max_length", truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        ids, masks = tokens["input_ids"].split(8), tokens["attention_mask"].split(8)
        with torch.no_grad():
            states = [
                self.model(input_ids=i.clone(), attention_mask=m.clone()).last_hidden_state
                for i, m in zip(ids, masks, strict=True)
            ]
        sums = (torch.cat(states) * tokens["attention_mask"].unsqueeze(-1)).sum(1)
        return {"embedding": torch.nn.functional.normalize(sums)[: len(batch["text"])].numpy()}
