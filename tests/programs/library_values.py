"""Prints the fingerprints of values that Datasets' own hash has special cases for."""

import json
import compiled_pickle
import datasets
import pandas as pd
import pyarrow as pa
import pydantic
import regex
import spacy
import tiktoken


def encoding(*words):
    ranks = {bytes([i]): i for i in range(256)} | {w: 256 + i for i, w in enumerate(words)}
    return tiktoken.Encoding(
        "small", pat_str=r"\\S+|\\s+", mergeable_ranks=ranks, special_tokens={}
    )


def ruler(pattern):
    language = spacy.blank("en")
    language.add_pipe("entity_ruler").add_patterns([{"label": "A", "pattern": pattern}])
    return language


def used(value, use):
    use(value)
    return value


def frame(last, piecemeal=False):
    columns = {
        "a": [1, 2],
        "b": [3, last],
        "t": ["x", None],
        "n": pd.array([1, None], dtype="Int64"),
        "c": pd.Categorical(["u", "v"]),
        "d": pd.date_range("2020", periods=2, tz="UTC"),
    }
    made = pd.DataFrame() if piecemeal else pd.DataFrame(columns)
    for name in columns if piecemeal else ():
        made[name] = columns[name]
    return made


def indexed(last):
    return pd.Series([1, 2], index=pd.MultiIndex.from_tuples([("a", 1), ("b", last)]))


rows = [
    {"n": i, "s": str(i), "b": i % 3 == 0, "l": [i] * (i % 3)} if i % 7 else None
    for i in range(9000)
]


def table(rows, size):
    return pa.table(
        {
            "c": pa.chunked_array(
                [rows[i : i + size] for i in range(0, len(rows), size)], pa.array(rows).type
            )
        }
    )


def validated(field):
    class Settings(pydantic.BaseModel):
        a: int = 1
        b: int = 2

        @pydantic.field_validator(field)
        def double(cls, value):
            return value * 2

    return Settings()


# Each row: a value, one that is equal, and one that is not.
triples = {
    "regex": (
        regex.compile("a"),
        used(regex.compile("a"), lambda p: p.match("a")),
        regex.compile("a", regex.I),
    ),
    "tiktoken": (encoding(b"ab"), used(encoding(b"ab"), lambda e: e.encode("ab")), encoding(b"cd")),
    "spaCy": (ruler("a"), used(ruler("a"), lambda n: n("some unseen words")), ruler("b")),
    "Arrow chunks": (table(rows, 9000), table(rows, 1001), table(rows[:-1] + rows[1:2], 9000)),
    "Arrow slice": (pa.array(rows[3:20]), pa.array(rows)[3:20], pa.array(rows)[4:21]),
    "Arrow dictionary": tuple(pa.array([c, "z"]).dictionary_encode() for c in "aab"),
    "Arrow scalar": (pa.scalar(1), pa.scalar(1), pa.scalar(1, pa.int8())),
    "DataFrame": (frame(4), used(frame(4, piecemeal=True), repr), frame(5)),
    "MultiIndex": (indexed(2), used(indexed(2), lambda s: s.loc["a"]), indexed(3)),
    "Dataset": tuple(datasets.Dataset.from_dict({"n": [n]}) for n in (1, 1, 2)),
    "pydantic": tuple(map(validated, "aab")),
    "file": tuple(open(__file__, mode) for mode in ("r", "r", "a")),  # noqa: SIM115
}
found = {name: [compiled_pickle.fingerprint(v) for v in values] for name, values in triples.items()}
for name, (a, b, c) in found.items():
    assert a == b != c, (name, compiled_pickle.explain(*triples[name][:2]))
print(json.dumps(found))
