"""Prints the fingerprints of pretrained models. The arguments are "use" or "load", and "all" or
"MiniLM", which leaves out the larger models."""

import hashlib
import json
import sys
import compiled_pickle
import peft
import sentence_transformers
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

MINILM, GPT, BERT = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "google-bert/bert-base-uncased",
)
IDS = torch.tensor([[101, 2023, 102]])


def adapted():
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=["query", "value", "key"])
    return peft.get_peft_model(AutoModel.from_pretrained(MINILM), config).eval()


def tokenize(tokenizer):
    tokenizer(
        ["a", "b c d"], truncation=True, max_length=3, padding=tokenizer.pad_token is not None
    )


cases = {
    "MiniLM": (
        lambda: AutoModel.from_pretrained(MINILM),
        lambda m: torch.compile(m, backend="eager")(IDS),
    ),
    "distilgpt2": (
        lambda: AutoModelForCausalLM.from_pretrained(GPT),
        lambda m: m.generate(IDS, max_new_tokens=2),
    ),
    "BERT": (lambda: AutoModel.from_pretrained(BERT), lambda m: m(IDS, output_hidden_states=True)),
    "pipeline": (
        lambda: transformers.pipeline("feature-extraction", MINILM),
        lambda p: p(["a", "b c"]),
    ),
    "generating pipeline": (
        lambda: transformers.pipeline("text-generation", GPT),
        lambda p: p("a", max_new_tokens=2),
    ),
    "SentenceTransformer": (
        lambda: sentence_transformers.SentenceTransformer(MINILM).eval(),
        lambda m: m.encode(["a", "b c"]),
    ),
    "PEFT": (adapted, lambda m: m(IDS)),
    **{
        f"{name} tokenizer": (lambda name=name: AutoTokenizer.from_pretrained(name), tokenize)
        for name in (MINILM, GPT, BERT)
    },
}
if sys.argv[2] == "MiniLM":
    for name in (
        "distilgpt2",
        "BERT",
        "generating pipeline",
        f"{GPT} tokenizer",
        f"{BERT} tokenizer",
    ):
        del cases[name]
found = {}
for name, (load, use) in cases.items():
    value = load()
    found[name] = compiled_pickle.fingerprint(value, manifest="fresh.manifest")
    if name in ("distilgpt2", "MiniLM") or "tokenizer" in name:
        found[f"dumps of {name}"] = hashlib.sha1(compiled_pickle.dumps(value)).hexdigest()
    if sys.argv[1] == "use":
        use(value)
        for later in (value, load()):
            assert not (lines := compiled_pickle.explain("fresh.manifest", later)), (
                name,
                lines[:9],
            )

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
