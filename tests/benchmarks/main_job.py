"""Times the README's job from process start to the last row, for a miss and for a hit.

python tests/benchmarks/main_job.py [PASSAGES]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from harness import child_arguments, duration, in_new_process, print_table

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

CONTENDERS = {
    "stock, eager": "Stock, eager model",
    "stock, compiled": "Stock, compiled model",
    "ours, eager": "With the import, eager model",
    "ours, compiled": "With the import, compiled model",
}


class EagerEmbedder:
    """The usual pipeline, which pads each batch to its longest passage."""

    def __init__(self):
        from embedding import MODEL
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL).eval()

    def __call__(self, batch):
        import torch

        tokens = self.tokenizer(
            batch["text"], padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        with torch.no_grad():
            states = self.model(**tokens).last_hidden_state
        sums = (states * tokens["attention_mask"].unsqueeze(-1)).sum(1)
        return {"embedding": torch.nn.functional.normalize(sums).numpy()}


def passages(count):
    from embedding import read_passages

    texts = read_passages(None)
    return [f"{number}. {texts[number % len(texts)]}" for number in range(count)]


def job(contender, count, folder):
    if contender.startswith("ours"):
        import compiled_pickle  # noqa: F401
    import datasets
    from embedding import Embedder

    datasets.disable_progress_bars()
    source = Path(folder, "passages")
    if not source.exists():
        datasets.Dataset.from_dict({"text": passages(int(count))}).save_to_disk(source)
    rows, cached = datasets.load_from_disk(source), set(source.iterdir())
    embed, size = (EagerEmbedder(), 32) if contender.endswith("eager") else (Embedder(), 256)
    start = time.time()
    embedded = rows.map(embed, batched=True, batch_size=size)
    last = embedded[-1]["embedding"]
    is_hit = Path(embedded.cache_files[0]["filename"]) in cached
    return {"start": start, "end": time.time(), "is_hit": is_hit, "last": last}


def timed(contender, count, folder, kernels):
    start = time.time()
    found = in_new_process(__file__, contender, count, folder, TORCHINDUCTOR_CACHE_DIR=kernels)
    whole, in_map = found["end"] - start, found["end"] - found["start"]
    return f"{duration(whole)} ({duration(in_map)})", found


def main():
    count, table, expected = int(sys.argv[1]) if sys.argv[1:] else 2048, [], None
    with tempfile.TemporaryDirectory() as kernels, tempfile.TemporaryDirectory() as folder:
        cold, _ = timed("ours, compiled", count, folder, kernels)
        for contender, name in CONTENDERS.items():
            with tempfile.TemporaryDirectory() as folder:
                if contender == "stock, compiled":  # its keys in Inductor's cache differ from ours
                    timed(contender, 8, f"{kernels}/warm-up", kernels)
                (miss, first), (again, second) = (
                    timed(contender, count, folder, kernels) for _ in range(2)
                )
            expected = expected or first["last"]
            for found in (first, second):
                assert max(abs(a - b) for a, b in zip(found["last"], expected, strict=True)) < 1e-4
            table.append([name, miss, again, "hit" if second["is_hit"] else "miss"])
    print(f"{count} passages. The time within `map` is in brackets.\n")
    print_table(["", "First run", "Second run", "Second run is a"], table)
    print(f"The first run with the import and a compiled model, Inductor's cache empty: {cold}.")


if __name__ == "__main__":
    if arguments := child_arguments():
        print(json.dumps(job(*arguments)))
    else:
        main()
