"""Maps two splits through each kind of model, and prints the results."""

import functools
import os
import sys

import compiled_pickle  # noqa: F401
import datasets
import torch
import transformers
from sentence_transformers import SentenceTransformer

NAME, WHEN, *KINDS = sys.argv[1:]


def load_auto():
    model = transformers.AutoModel.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    return lambda text: model(**tokenizer(text, return_tensors="pt"))[0].sum()


@functools.cache
def load(kind):
    if kind == "pipeline":
        return transformers.pipeline("feature-extraction", model=NAME)
    return SentenceTransformer(NAME).encode if kind == "sentences" else load_auto()


def embed(row, kind):
    print("ran")
    with torch.no_grad():
        return {"y": torch.as_tensor(load(kind)(row["text"])).abs().sum().item()}


if not os.path.exists("splits"):
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk("splits")
values = []
for kind in KINDS:
    if WHEN == "eager":
        load(kind)
    mapped = datasets.load_from_disk("splits").map(embed, fn_kwargs={"kind": kind})
    values += [split[0]["y"] for split in mapped.values()]
print(values)
