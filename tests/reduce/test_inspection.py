import pickle

import pytest
import shapes
import torch
from compiled_pickle import compile_args, configure, fingerprint, is_compiled, unwrap
from shapes import Net, build, counting, observe
from torch import nn


@pytest.mark.parametrize("name", [name for name in shapes.NAMES if name != "recursive"])
def test_unwrap_gives_the_eager_twin_and_leaves_the_original(name):
    original = build(name)
    before = fingerprint(original)
    twin = unwrap(original)
    assert fingerprint(original) == before
    output, runs = observe(original)
    assert runs > 0
    assert observe(twin) == (output, 0)
    assert is_compiled(original) and not is_compiled(twin)


@pytest.mark.parametrize("name", ["children", "forward", "hooks on the wrapper", "tied"])
def test_unwrap_shares_weights(name):
    original = build(name)
    twin = unwrap(original)
    assert list(map(id, twin.parameters())) == list(map(id, original.parameters()))
    assert not any("_orig_mod" in key for key in twin.state_dict())


def test_unwrap_copies_only_what_it_must():
    module = Net()
    assert unwrap(torch.compile(module)) is module
    assert unwrap(module) is module
    assert unwrap({"steps": [torch.compile(shapes.scale), 3]}) == {"steps": [shapes.scale, 3]}


@pytest.mark.parametrize("value", [Net(), shapes.scale, Net, None, 3, torch.ones(1), len])
def test_plain_values_are_not_compiled(value):
    assert not is_compiled(value)
    with pytest.raises(ValueError, match="not compiled"):
        compile_args(value)


def test_an_attribute_does_not_make_a_wrapper():
    def impostor(x):
        return x

    impostor._torchdynamo_orig_callable = shapes.scale
    assert not is_compiled(impostor)
    assert fingerprint(impostor) != fingerprint(shapes.scale)


def test_parts_that_disagree_have_no_arguments_in_common():
    model = nn.Sequential(torch.compile(Net(), backend="eager"), torch.compile(Net()))
    with pytest.raises(ValueError, match="different arguments"):
        compile_args(model)


@pytest.mark.parametrize("name", [name for name in shapes.BUILDERS])
def test_on_load_eager(name):
    original = build(name)
    with configure(on_load="eager"):
        twin = shapes.SERIALIZERS["cloudpickle"](original)
        assert is_compiled(shapes.SERIALIZERS["deepcopy"](original))
    assert not is_compiled(twin)
    assert observe(twin) == (observe(original)[0], 0)


def test_on_load_overrides_arguments_until_the_block_ends():
    data = pickle.dumps(torch.compile(Net(), mode="max-autotune", fullgraph=True, dynamic=True))
    with configure(on_load={"backend": counting, "fullgraph": False}):
        twin = pickle.loads(data)
    assert compile_args(twin) == {"backend": counting, "dynamic": True}
    assert observe(twin)[1] == 1
    assert compile_args(pickle.loads(data))["mode"] == "max-autotune"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"datasets": "some"}, "datasets must be"),
        ({"on_load": "lazy"}, "on_load must be"),
        ({"on_load": {"disable": True}}, "on_load='eager'"),
        ({"on_load": {"mode": "lite", "options": {}}}, "mode or options"),
        ({"load_kernels": "no"}, "True or False"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        configure(**settings)
