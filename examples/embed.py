"""Embeds text with a compiled model through Dataset.map. Run it twice: the second run is cached.
Add a line to the text file, and only that passage is embedded. Set EMBED_PREFIX to put a text
before each passage, and all are computed again.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compiled_pickle
import datasets
import numpy
import torch
from embedding import Embedder, read_passages

NEW_HOST = """
import pickle, sys
embed, text = pickle.load(open(sys.argv[1], "rb"))
print(*embed({"text": [text]})["embedding"][0])
"""


def stored(passages: list[str]) -> datasets.Dataset:
    """Datasets caches the results only of a data set that is itself on disk."""

    def rows(passages: tuple[str, ...]) -> object:
        yield from ({"text": text} for text in passages)

    return datasets.Dataset.from_generator(rows, gen_kwargs={"passages": tuple(passages)})


def graphs_compiled() -> int:
    """Torch's own count for this process."""
    found = torch.compiler.save_cache_artifacts()
    return len(found[1].inductor_artifacts) if found else 0


def show_closest(embedded: datasets.Dataset) -> None:
    vectors = embedded.with_format("numpy")[:]["embedding"]
    if len(vectors) > 1:
        scores = vectors[1:] @ vectors[0]
        print(f"  first:   {embedded[0]['text'][:80]!r}")
        print(
            f"  closest: {embedded[1 + int(scores.argmax())]['text'][:80]!r} ({scores.max():.2f})"
        )


def show_warm_start(embed: Embedder, text: str) -> None:
    compiled_pickle.keep_kernels(embed)
    expected = embed({"text": [text]})["embedding"][0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "embed.pkl").write_bytes(pickle.dumps((embed, text)))
        bare = {"PATH": "", "TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}
        start = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-c", NEW_HOST, f"{folder}/embed.pkl"],
            cwd=Path(__file__).parent,
            env=os.environ | bare,
        )
    numpy.testing.assert_allclose(list(map(float, output.split())), expected, atol=1e-5)
    print(
        "Warm start: a new process, with empty caches and no compiler, gave the same embedding "
        f"{time.perf_counter() - start:.1f} s after it started."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text, one passage a line")
    parser.add_argument(
        "--warm-start", action="store_true", help="then start a new process on the kept kernels"
    )
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # passages may hold any character
    passages = read_passages(options.file)
    rows, embed = stored(passages), Embedder()

    cached = set(Path(rows.cache_files[0]["filename"]).parent.iterdir())
    start = time.perf_counter()
    embedded = rows.map(embed, batched=True, batch_size=256)
    seconds = time.perf_counter() - start

    result = Path(embedded.cache_files[0]["filename"])
    print(
        f"Cache {'hit' if result in cached else 'miss'}: {len(embedded)} passages in "
        f"{seconds:.2f} s, {graphs_compiled()} graphs compiled."
    )
    show_closest(embedded)
    print(f"  stored in {result}")
    if options.warm_start:
        show_warm_start(embed, passages[0])


if __name__ == "__main__":
    main()
