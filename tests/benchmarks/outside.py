"""What observing a run's outside inputs costs, and checking them before a hit.

python tests/benchmarks/outside.py
"""

import functools
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

from harness import best_time, child_arguments, duration, in_new_process, print_table

FILES = 100_000
ROUNDS = 3
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@functools.cache
def minilm():
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)


def embed(batch):
    import torch

    tokenizer, model = minilm()
    tokens = tokenizer(
        batch["text"], padding=True, truncation=True, max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        return {"embedding": model(**tokens).last_hidden_state.mean(1).numpy()}


def read(row, scale):
    with open(row["path"]) as file:
        return {"size": len(file.read())}


def transform(name):
    import datasets
    import torch

    rows = datasets.load_from_disk(name)
    if name == "passages":
        return functools.partial(rows.map, embed, batched=True, batch_size=32)
    return functools.partial(rows.map, read, fn_kwargs={"scale": torch.ones(1)})


def measure(name, mode):
    import compiled_pickle
    import datasets
    import transformers.models.bert.modeling_bert  # noqa: F401

    datasets.disable_progress_bars()
    compiled_pickle.configure(observe=mode != "unobserved")
    run = transform(name)
    if mode == "hit":
        paths = list(datasets.load_from_disk(name)["path"])
        times = [best_time(run), best_time(lambda: all(map(os.stat, paths)))]
    else:
        datasets.load_from_disk(name).cleanup_cache_files()
        shutil.rmtree(Path(name, "compiled_pickle"), ignore_errors=True)
        start = time.perf_counter()
        run()
        times = time.perf_counter() - start
    print(json.dumps(times))


def prepare():
    from pydoc_data.topics import topics

    import datasets

    paragraphs = [
        each for text in topics.values() for each in text.split("\n\n") if len(each) > 200
    ]
    datasets.Dataset.from_dict({"text": paragraphs[:512]}).save_to_disk("passages")
    paths = [Path(f"files/{index // 1000}/{index}.txt").absolute() for index in range(FILES)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{index:200}")
    datasets.Dataset.from_dict({"path": list(map(str, paths))}).save_to_disk("paths")


def main():
    rows = []
    titles = {"passages": "MiniLM, loaded lazily, on 512 passages", "paths": "One small file a row"}
    for name, title in titles.items():
        modes = ("unobserved", "observed")
        rounds = [[in_new_process(__file__, name, mode) for mode in modes] for _ in range(ROUNDS)]
        without, observed = map(min, zip(*rounds, strict=True))
        rows.append(
            [title, duration(without), duration(observed), f"{observed / without - 1:+.1%}"]
        )
    print_table(["First run", "`observe=False`", "Observed", "Cost"], rows)
    hit, stat = in_new_process(__file__, "paths", "hit")
    header = [f"A hit on {FILES:,} files", "`os.stat` on each", "Ratio"]
    print_table(header, [[duration(hit), duration(stat), f"{hit / stat:.2f}x"]])


if __name__ == "__main__":
    if child_arguments():
        measure(*child_arguments())
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            prepare()
            main()
