"""Embeds a sharded data set on a Dask cluster, whose workers start on this process's kernels."""

import argparse
import contextlib
from pathlib import Path

import cloudpickle
import compiled_pickle
import datasets
import embedding
from distributed import Client, LocalCluster


def embed_shard(model: bytes, texts: list[str]) -> datasets.Dataset:
    embed = cloudpickle.loads(model)
    return datasets.Dataset.from_dict({"text": texts}).map(embed, batched=True, batch_size=32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text, one passage a line")
    parser.add_argument(
        "--scheduler", help="its address; by default, two local workers are started"
    )
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--output", type=Path, help="a Parquet file for the embeddings")
    options = parser.parse_args()
    if options.shards < 1:
        parser.error("--shards must be at least 1")
    if options.output and options.output.exists():
        parser.error(f"{options.output} exists already")
    rows = datasets.Dataset.from_dict({"text": embedding.read_passages(options.file)})
    count = min(options.shards, len(rows))

    embed = compiled_pickle.keep_kernels(embedding.Embedder())
    embed(rows[:1])  # compiles here, once
    cloudpickle.register_pickle_by_value(embedding)  # the workers need no copy of this folder

    with contextlib.ExitStack() as stack:
        cluster = options.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
        )
        client = stack.enter_context(Client(cluster))
        model = client.scatter(cloudpickle.dumps(embed), broadcast=True)
        texts = [rows.shard(count, index, contiguous=True)[:]["text"] for index in range(count)]
        shards = client.gather([client.submit(embed_shard, model, part) for part in texts])

    embedded = datasets.concatenate_datasets(shards)
    print(f"{len(embedded)} passages in {count} shards.")
    if options.output:
        embedded.to_parquet(options.output)


if __name__ == "__main__":
    main()
