import json
import pathlib

import pairs
import pytest
import shapes
import torch
from compiled_pickle import explain, fingerprint
from pairs import define


def test_a_weight_deep_in_a_global():
    def embed(bias):
        torch.manual_seed(0)
        model = torch.nn.Sequential(shapes.Net(), torch.compile(shapes.Net()))
        model[1].linear.bias.data.fill_(bias)
        return define("def f(x): return model(x)", model=model)

    assert explain(embed(1), embed(2)) == ["f.__globals__['model'].1.linear.bias: values differ"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("constant", "f: code differs"),
        ("default", "f.__defaults__[0]: values differ"),
        ("closure", "<lambda>.__closure__['value']: values differ"),
        ("method", "C.__class__.m: code differs"),
        ("dict order", "dict: same items, different order"),
        ("long list", "list: same items, different order"),
        ("submodule order", "Sequential: same items, different order"),
        ("hook order", "Net._forward_hooks: same items, different order"),
        ("hook", "Net._forward_hooks: only in the second"),
        ("hook on the wrapper", "Net._forward_hooks: only in the second"),
        ("train or eval", "Sequential.1.training: values differ"),
        ("tied weights", "Sequential.1.weight: tied to another part in only one"),
        ("shape", "Tensor.shape: values differ"),
        ("dtype with the same bytes", "Tensor.dtype: values differ"),
        ("mode", "Net.compile_args['mode']: only in the second"),
        ("backend", "shapes.scale.compile_args['backend']: values differ"),
        ("list and tuple", "tuple: types differ"),
    ],
)
def test_how_a_pair_differs(name, line):
    assert explain(*pairs.build(pairs.DIFFERENT, name)) == [line]


def test_a_large_container_in_another_order():
    words = {f"word {index}": index for index in range(500)}
    reordered = ["dict: same items, different order"]
    assert explain(words, dict(reversed(words.items()))) == reordered
    assert explain(words, {**words, "word 7": -1}) == ["dict: values differ"]


def test_a_manifest_stands_for_its_value_and_holds_none_of_it(tmp_path):
    def make(password):
        return {"settings": pairs.Plain(password=password, rows={"Ann's diagnosis": 987654321})}

    path = tmp_path / "run.manifest"
    assert fingerprint(make("hunter2"), manifest=path) == fingerprint(make("hunter2"))
    assert explain(path, make("hunter2")) == explain(str(path), path) == []
    assert explain(path, make("other")) == ["dict['settings'].password: values differ"]
    assert not any(word in path.read_text() for word in ("hunter2", "diagnosis", "987654321"))


def test_other_paths_are_values():
    assert explain(pathlib.Path("a.txt"), pathlib.Path("b.txt")) == ["PosixPath: values differ"]
    with pytest.raises(ValueError, match=r"must end in \.manifest"):
        fingerprint(1, manifest="run.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer compiled_pickle"),
        ({"format": "other"}, "not a manifest"),
        ({"nodes": []}, "lacks"),
        ({"nodes": [["l", True, "", "", "", [["[0]", 5]]]]}, "malformed"),
    ],
)
def test_a_damaged_manifest_is_named(tmp_path, change, message):
    path = tmp_path / "run.manifest"
    fingerprint([1], manifest=path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=f"run.manifest: .*{message}"):
        explain(path, [2])
