"""MiniLM behind each cache that the benchmarks of rows compare."""

import functools
import itertools
import typing
from pydoc_data.topics import topics

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 48
CONTENDERS = {
    "stock": "Stock Datasets",
    "diskcache": "diskcache, by hand",
    "exca": "exca",
    "ours": "With the import",
    "rowwise": "With the import and `@rowwise`",
}


def passages(count, first=0):
    texts = [each for text in topics.values() for each in text.split("\n\n") if len(each) > 200]
    pairs = zip(range(first, first + count), itertools.cycle(texts))
    return [f"{number}. {' '.join(text.split())[:400]}" for number, text in pairs]


class Embedder:
    def __init__(self, version=0):
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(MINILM)
        self.model = AutoModel.from_pretrained(MINILM).eval()
        self.model.embeddings.LayerNorm.bias.data += version / 100

    def encode(self, texts):
        import torch

        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        with torch.no_grad():
            states = self.model(**tokens).last_hidden_state
        sums = (states * tokens["attention_mask"].unsqueeze(-1)).sum(1)
        return torch.nn.functional.normalize(sums).numpy()

    def __call__(self, batch):
        return {"embedding": self.encode(batch["text"])}


def _by_diskcache(embedder, version, batch):
    """The user names the key and the version, and must not forget either."""
    import diskcache

    with diskcache.Cache("diskcache") as cache:
        found = [cache.get((version, text)) for text in batch["text"]]
        missing = [at for at, each in enumerate(found) if each is None]
        if missing:
            vectors = embedder.encode([batch["text"][at] for at in missing])
            with cache.transact():
                for at, vector in zip(missing, vectors, strict=True):
                    found[at] = cache[version, batch["text"][at]] = vector
    return {"embedding": found}


def _by_exca(embedder, version):
    import exca
    import numpy
    import pydantic

    class Task(pydantic.BaseModel):
        weights: int
        infra: exca.MapInfra = exca.MapInfra()

        @infra.apply(item_uid=str)
        def encode(self, texts: typing.Sequence[str]) -> typing.Iterator[numpy.ndarray]:
            yield from embedder.encode(list(texts))

    task = Task(weights=version, infra={"folder": "exca", "keep_in_ram": False})
    return lambda batch: {"embedding": list(task.encode(batch["text"]))}


def mapper(contender, embedder, version=0):
    """Return what maps a data set, given keywords for `map`."""
    function, more = embedder, {}
    if contender in ("ours", "rowwise"):
        import compiled_pickle

        function = compiled_pickle.rowwise(embedder) if contender == "rowwise" else embedder
    elif contender != "stock":  # they spare Datasets its hash of the model
        more = {"new_fingerprint": "unhashed", "load_from_cache_file": False}
        is_exca = contender == "exca"
        function = (
            _by_exca(embedder, version)
            if is_exca
            else functools.partial(_by_diskcache, embedder, version)
        )
    return lambda rows, **given: rows.map(function, batched=True, **more | given)
