"""A copy can be used wherever stock torch's can, and never comes back eager."""

import copy
import inspect
import pickle
from types import MethodType

import pytest
import shapes
import torch
from compiled_pickle import compile_args, dumps, is_compiled, unwrap
from shapes import SERIALIZERS, Net, X, counting, observe

every_serializer = pytest.mark.parametrize("label", SERIALIZERS)


@pytest.mark.since((2, 1))
@every_serializer
def test_a_copy_compiles_again_to_a_module(label):
    model = shapes.build("hooks on the wrapper")
    twin = SERIALIZERS[label](model)
    for _ in range(2):  # the second time, it has run and has been asked for torch's attributes
        again = torch.compile(twin, backend=counting)
        assert isinstance(again, torch.nn.Module) and len(list(again.parameters())) == 2
        assert observe(again)[0] == observe(model)[0] == observe(twin)[0]
        assert twin.dynamo_ctx is twin.dynamo_ctx and hasattr(twin, "get_compiler_config")


def test_the_forward_of_a_copy_compiles_again_to_a_function():
    model = shapes.build("module")
    twin = copy.deepcopy(model)
    twin.forward = torch.compile(twin.forward, backend=counting)
    assert observe(twin) == observe(model) and list(twin.state_dict()) == list(model.state_dict())


class Rebuilt(Net):
    def __deepcopy__(self, memo):
        twin = type(self)()
        twin.load_state_dict(self.state_dict())
        return twin


class ByAttribute(Net):
    def __deepcopy__(self, memo):
        twin = type(self).__new__(type(self))
        vars(twin).update({name: copy.deepcopy(value) for name, value in vars(self).items()})
        return twin


class WithoutMemo(Net):
    def __deepcopy__(self, memo):
        twin = type(self).__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


class OwnReduction(Net):
    def __reduce_ex__(self, protocol):
        return type(self), (), {"_modules": self._modules}


def graph_module():
    return torch.fx.symbolic_trace(Net())


def compile_in_place(module):
    module.compile(backend=counting)


def compile_forward(module):
    module.forward = torch.compile(module.forward, backend=counting)


def check_own_compiled_copy(module, twin):
    expected = observe(module)
    assert observe(twin) == expected and expected[1] == 1
    twin.linear.weight.data.zero_()
    assert observe(twin) != expected == observe(module)


@pytest.mark.since((2, 1))
@pytest.mark.parametrize("compile", [compile_in_place, compile_forward])
@pytest.mark.parametrize("create", [graph_module, Rebuilt, ByAttribute, WithoutMemo])
def test_a_class_with_its_own_deepcopy(create, compile):
    compile(module := create())
    check_own_compiled_copy(module, copy.deepcopy(module))
    check_own_compiled_copy(module, copy.deepcopy(torch.nn.Sequential(module))[0])
    assert observe(unwrap(module)) == (observe(module)[0], 0)


@pytest.mark.since((2, 1))
@every_serializer
@pytest.mark.parametrize("create", [graph_module, OwnReduction])
def test_a_class_with_its_own_reduction(create, label):
    compile_in_place(module := create())
    check_own_compiled_copy(module, SERIALIZERS[label](module))


@pytest.mark.since((2, 1))
def test_a_shallow_copy_of_a_graph_module():
    compile_in_place(module := graph_module())
    assert observe(copy.copy(module)) == observe(module)


class Dropping(Net):
    def __getstate__(self):
        return {**vars(self), "fast": None}


def test_an_attribute_that_a_class_drops_on_purpose_stays_dropped():
    module = Dropping()
    module.fast = torch.compile(module.other, backend=counting)
    assert copy.deepcopy(module).fast is None


@every_serializer
def test_a_method_over_a_compiled_function(label):
    module = Net()
    module.forward = MethodType(torch.compile(Net.other, backend=counting), module)
    twin = SERIALIZERS[label](module)
    assert is_compiled(twin)
    check_own_compiled_copy(module, twin)


@pytest.mark.since((2, 5))
@every_serializer
def test_the_users_marks_on_tensors_survive(label):
    model, sized = Net(), torch.ones(3, 3)
    torch._dynamo.mark_static_address(model.linear.bias)
    torch._dynamo.mark_dynamic(sized, 0)
    torch._dynamo.maybe_mark_dynamic(sized, 1)
    torch.compile(model, backend=counting)(X)
    bias, twin = SERIALIZERS[label]([model.linear.bias, sized])
    assert vars(twin) == vars(sized) != {}
    if label != "deepcopy":  # which drops every attribute of a Parameter
        assert vars(bias) == vars(model.linear.bias) != {}


def test_running_a_model_does_not_change_its_pickle():
    model = shapes.build("module")
    before = dumps(model)
    model(X)
    assert dumps(model) == before


@pytest.mark.parametrize("name", ["function", "module"])
def test_a_copy_has_the_public_attributes_of_torchs_own(name):
    original = shapes.build(name, fullgraph=True)
    twin = pickle.loads(pickle.dumps(original))
    for attribute in ("get_compiler_config", "aot_compile", "dynamo_ctx"):
        assert hasattr(twin, attribute) == hasattr(original, attribute), attribute
    if hasattr(original, "get_compiler_config"):
        assert twin.get_compiler_config() == original.get_compiler_config()


@pytest.mark.since((2, 13))
def test_a_copy_compiles_ahead_of_time():
    twin = pickle.loads(
        pickle.dumps(torch.compile(shapes.scale, backend="aot_eager", fullgraph=True))
    )
    assert torch.equal(twin.aot_compile(((X,), {}))(X), shapes.scale(X))


def pair(x, y):
    return x.sum() + y.sum()


@pytest.mark.since((2, 13))
@every_serializer
def test_a_shapes_spec_survives(label):
    from torch.fx.experimental.dynamic_spec import ShapesSpec, ShapeVar, TensorSpec

    size = ShapeVar("size", max=64)
    spec = ShapesSpec(
        {"y": TensorSpec([size * 2]), "x": TensorSpec([size])}, assumptions=[size > 2]
    )
    name = (
        "shapes_spec"
        if "shapes_spec" in inspect.signature(torch.compile).parameters
        else "dynamic_shapes"
    )
    twin = SERIALIZERS[label](torch.compile(pair, backend=counting, **{name: spec}))
    assert [twin(torch.ones(n), torch.ones(2 * n)) for n in (3, 4, 5)] == [9, 12, 15]
    assert len(shapes.GRAPHS) == 1 and name in compile_args(twin)
    for sizes in ((3, 7), (2, 4), (65, 130)):
        with pytest.raises((RuntimeError, AssertionError)):
            twin(*map(torch.ones, sizes))


@pytest.mark.since((2, 16))
def test_a_spec_that_a_decorator_attached_is_not_given_twice():
    from torch.fx.experimental.dynamic_spec import ShapeVar, TensorSpec, dynamic_spec

    class Specified(Net):
        @dynamic_spec({"x": TensorSpec([ShapeVar("rows"), 3])})
        def forward(self, x):
            return self.linear(x)

    model = torch.compile(Specified(), backend=counting)
    assert observe(copy.deepcopy(model)) == observe(model)
