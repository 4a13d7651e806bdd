"""Maps two splits through a model that loads on first use. Prints each split's result."""

import functools
import os
import sys

import compiled_pickle  # noqa: F401
import datasets
import torch
import transformers
from sentence_transformers import SentenceTransformer

KIND, NAME = sys.argv[1:3]


def load_auto():
    model = transformers.AutoModel.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    return lambda text: model(**tokenizer(text, return_tensors="pt"))[0].sum()


@functools.cache
def load():
    if KIND == "pipeline":
        return transformers.pipeline("feature-extraction", model=NAME)
    return SentenceTransformer(NAME).encode if KIND == "sentences" else load_auto()


def embed(row):
    print("ran")
    with torch.no_grad():
        return {"y": torch.as_tensor(load()(row["text"])).abs().sum().item()}


if not os.path.exists("splits"):
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk("splits")
if sys.argv[3:] == ["eager"]:
    load()
print([split[0]["y"] for split in datasets.load_from_disk("splits").map(embed).values()])
