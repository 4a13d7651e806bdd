"""Real models and the values of other libraries, in two processes with different hash seeds."""

import json

import pytest

pytestmark = pytest.mark.ecosystem

MODELS = """
    import copy, hashlib, json, sys
    import compiled_pickle, dill, peft, sentence_transformers, torch, transformers
    from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

    MINILM, GPT, BERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2", "google-bert/bert-base-uncased"
    IDS = torch.tensor([[101, 2023, 102]])

    def adapted():
        torch.manual_seed(0)
        config = peft.LoraConfig(r=2, target_modules=["query", "value", "key"])
        return peft.get_peft_model(AutoModel.from_pretrained(MINILM), config).eval()

    def tokenize(tokenizer):
        tokenizer(["a", "b c d"], truncation=True, max_length=3, padding=tokenizer.pad_token is not None)

    cases = {
        "MiniLM": (lambda: AutoModel.from_pretrained(MINILM), lambda m: torch.compile(m, backend="eager")(IDS)),
        "distilgpt2": (lambda: AutoModelForCausalLM.from_pretrained(GPT), lambda m: m.generate(IDS, max_new_tokens=2)),
        "BERT": (lambda: AutoModel.from_pretrained(BERT), lambda m: m(IDS, output_hidden_states=True)),
        "pipeline": (lambda: transformers.pipeline("feature-extraction", MINILM), lambda p: p(["a", "b c"])),
        "generating pipeline": (lambda: transformers.pipeline("text-generation", GPT), lambda p: p("a", max_new_tokens=2)),
        "SentenceTransformer": (lambda: sentence_transformers.SentenceTransformer(MINILM).eval(), lambda m: m.encode(["a", "b c"])),
        "PEFT": (adapted, lambda m: m(IDS)),
        **{f"{name} tokenizer": (lambda name=name: AutoTokenizer.from_pretrained(name), tokenize) for name in (MINILM, GPT, BERT)},
    }
    found = {}
    for name, (load, use) in cases.items():
        value = load()
        found[name] = compiled_pickle.fingerprint(value, manifest="fresh.manifest")
        if name in ("distilgpt2", "MiniLM") or "tokenizer" in name:
            found[f"dumps of {name}"] = hashlib.sha1(compiled_pickle.dumps(value)).hexdigest()
        if sys.argv[1] == "use":
            use(value)
            for later in (value, load()):
                assert not (lines := compiled_pickle.explain("fresh.manifest", later)), (name, lines[:9])

    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    seen = {compiled_pickle.fingerprint(tokenizer)}
    for change in (lambda t: t.add_tokens("zzqq"), lambda t: setattr(t, "padding_side", "left")):
        change(tokenizer)
        seen.add(compiled_pickle.fingerprint(tokenizer))
    bare = tokenizer.backend_tokenizer
    for length in (3, 4):
        bare.enable_truncation(length)
        seen.add(compiled_pickle.fingerprint(bare))
    assert len(seen) == 5
    print(json.dumps(found))
"""


def test_real_models_keep_one_fingerprint(python):
    first = json.loads(python(MODELS, "use", seed=1).stdout)
    assert json.loads(python(MODELS, "load", seed=2).stdout) == first
    assert len(set(first.values())) == len(first)


VALUES = """
    import json, compiled_pickle, datasets, pandas as pd, pyarrow as pa, pydantic, regex, spacy, tiktoken

    def encoding(*words):
        ranks = {bytes([i]): i for i in range(256)} | {w: 256 + i for i, w in enumerate(words)}
        return tiktoken.Encoding("small", pat_str=r"\\S+|\\s+", mergeable_ranks=ranks, special_tokens={})

    def ruler(pattern):
        language = spacy.blank("en")
        language.add_pipe("entity_ruler").add_patterns([{"label": "A", "pattern": pattern}])
        return language

    def used(value, use):
        use(value)
        return value

    def frame(last, piecemeal=False):
        columns = {
            "a": [1, 2], "b": [3, last], "t": ["x", None], "n": pd.array([1, None], dtype="Int64"),
            "c": pd.Categorical(["u", "v"]), "d": pd.date_range("2020", periods=2, tz="UTC"),
        }
        made = pd.DataFrame() if piecemeal else pd.DataFrame(columns)
        for name in columns if piecemeal else ():
            made[name] = columns[name]
        return made

    def indexed(last):
        return pd.Series([1, 2], index=pd.MultiIndex.from_tuples([("a", 1), ("b", last)]))

    rows = [{"n": i, "s": str(i), "b": i % 3 == 0, "l": [i] * (i % 3)} if i % 7 else None for i in range(9000)]
    def table(rows, size):
        return pa.table({"c": pa.chunked_array([rows[i : i + size] for i in range(0, len(rows), size)], pa.array(rows).type)})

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
        "regex": (regex.compile("a"), used(regex.compile("a"), lambda p: p.match("a")), regex.compile("a", regex.I)),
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
        "file": tuple(open(__file__, mode) for mode in ("r", "r", "a")),
    }
    found = {name: [compiled_pickle.fingerprint(v) for v in values] for name, values in triples.items()}
    for name, (a, b, c) in found.items():
        assert a == b != c, (name, compiled_pickle.explain(*triples[name][:2]))
    print(json.dumps(found))
"""


def test_the_values_that_datasets_has_special_cases_for(python):
    assert json.loads(python(VALUES, seed=1).stdout) == json.loads(python(VALUES, seed=2).stdout)
