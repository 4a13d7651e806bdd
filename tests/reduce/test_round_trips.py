import copy
import pickle

import cloudpickle
import compiled_pickle
import dill
import pytest
import shapes
import torch
from compiled_pickle import compile_args, fingerprint, is_compiled
from shapes import SERIALIZERS, Net, X, build, counting, observe, serializers_for
from torch import nn

each_shape = pytest.mark.parametrize("name", shapes.NAMES)
each_serializer = pytest.mark.parametrize("through", SERIALIZERS.values(), ids=SERIALIZERS)


@each_shape
def test_a_copy_is_the_same_program(name):
    original = build(name, dynamic=True)
    uncalled = {label: through(original) for label, through in serializers_for(name).items()}
    assert not shapes.GRAPHS
    expected = observe(original)
    assert expected[1] > 0
    for label, through in serializers_for(name).items():
        called = through(original)
        for twin in (through(uncalled[label]), uncalled[label], called):
            assert is_compiled(twin), label
            assert compile_args(twin) == compile_args(original), label
            assert observe(twin) == expected, label
        assert observe(through(called)) == expected, label


# dill and cloudpickle store a class method's function a second time, compiled or not.
@pytest.mark.parametrize("name", [name for name in shapes.NAMES if name != "class method"])
def test_a_copy_has_the_same_fingerprint(name):
    original = build(name, backend="eager", fullgraph=True)
    for label, through in serializers_for(name).items():
        assert fingerprint(through(original)) == fingerprint(original), label


def weights_of(value):
    value = compiled_pickle.unwrap(value)
    return list(getattr(value, "__self__", value).parameters())


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in shapes.NAMES
        if any(word in name for word in ("module", "forward", "place", "wrapper", "bound", "tied"))
    ],
)
def test_a_copy_runs_its_own_weights(name):
    original = build(name)
    expected = observe(original)
    for label, through in serializers_for(name).items():
        twin = through(original)
        for weight in weights_of(twin):
            weight.data.zero_()
        assert observe(twin)[0] != expected[0], label
        assert observe(original) == expected, label


@each_serializer
def test_shared_and_tied_objects_stay_shared(through):
    module, tied = Net(), build("tied")
    wrapper = torch.compile(module, backend=counting)
    method = torch.compile(module.other, backend=counting)
    module, wrapper, again, method, method_again, tied = through(
        [module, wrapper, wrapper, method, method, tied]
    )
    assert wrapper is again and method is method_again
    assert compiled_pickle.unwrap(wrapper) is module
    assert compiled_pickle.unwrap(method).__self__ is module
    assert tied[0].linear.weight is tied[1].linear.weight


@each_serializer
def test_cycles_survive_from_either_end(through):
    wrapper = through(build("own wrapper"))
    assert wrapper.fast[0] is wrapper
    module = through(build("own wrapper")._orig_mod)
    assert module.fast[0]._orig_mod is module
    forward = through(build("forward").forward)
    assert forward.__wrapped__.__self__.forward is forward


@pytest.mark.since((2, 5))
@each_serializer
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_module_compiled_in_place(through, kind):
    module = kind(3, 2)
    module.compile(backend=counting, dynamic=True)
    twin = through(module)
    assert compile_args(twin) == {"backend": counting, "dynamic": True}
    assert observe(twin) == observe(module)
    twin.weight_ih_l0.data.zero_()
    assert observe(twin) != observe(module)


@pytest.mark.since((2, 1))
def test_a_shallow_copy_is_bound_to_itself():
    module = nn.Dropout(1.0)
    module.compile(backend="eager")
    twin = copy.copy(module).eval()
    assert is_compiled(twin)
    assert torch.equal(twin(X), X) and not module(X).any()


ARGUMENTS = [
    {},
    {"backend": "aot_eager"},
    {"backend": counting, "fullgraph": True, "dynamic": True},
    {"mode": "max-autotune"},
    {"options": {"triton.cudagraphs": True}},
    {"options": {"epilogue_fusion": False, "max_fusion_size": 3}},
    pytest.param({"dynamic": False}, marks=pytest.mark.since((2, 1))),
    pytest.param({"backend": "eager", "mode": "fast"}, marks=pytest.mark.since((2, 1))),
    pytest.param(
        {"name": "encoder", "recompile_limit": 3, "isolate_recompiles": True},
        marks=pytest.mark.since((2, 13)),
    ),
    pytest.param({"options": {"guard_filter_fn": sorted}}, marks=pytest.mark.since((2, 9))),
]


@pytest.mark.parametrize("arguments", ARGUMENTS, ids=",".join)
def test_every_argument_is_kept(arguments):
    for target in (Net(), shapes.scale):
        original = torch.compile(target, **copy.deepcopy(arguments))
        for through in SERIALIZERS.values():
            assert compile_args(through(original)) == arguments


def test_later_changes_to_the_options_are_not_recorded():
    options = {"epilogue_fusion": False}
    function = torch.compile(shapes.scale, options=options)
    options["epilogue_fusion"] = True
    compile_args(function)["options"].clear()
    assert compile_args(function) == {"options": {"epilogue_fusion": False}}


def breaks(x):
    x = x + 1
    torch._dynamo.graph_break()
    return x * 2


def branches(x):
    return x.sin() + 1 if x.sum() > 0 else x.cos() + 1


def conditional(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


@each_serializer
def test_fullgraph_takes_effect(through):
    with pytest.raises(torch._dynamo.exc.Unsupported):
        through(torch.compile(breaks, backend=counting, fullgraph=True))(X)


@pytest.mark.since((2, 5))
@pytest.mark.parametrize(("dynamic", "graphs"), [(False, 4), (None, 2), (True, 1)])
def test_dynamic_takes_effect(dynamic, graphs):
    twin = pickle.loads(pickle.dumps(torch.compile(Net(), backend=counting, dynamic=dynamic)))
    for rows in (4, 5, 6, 7):
        twin(torch.ones(rows, 3))
    assert len(shapes.GRAPHS) == graphs


@pytest.mark.parametrize(
    "function", [branches, pytest.param(conditional, marks=pytest.mark.since((2, 5)))]
)
def test_data_dependent_control_flow_works_after_a_load(function):
    twin = pickle.loads(pickle.dumps(torch.compile(function, backend=counting)))
    for x in (X, -X):
        output, runs = observe(twin, x)
        assert output == function(x).tolist() and runs > 0


@each_serializer
@pytest.mark.parametrize(
    "target",
    [
        lambda: shapes.disabled,
        lambda: torch._dynamo.disable(shapes.scale),
        pytest.param(lambda: torch.compiler.disable(Net()), marks=pytest.mark.since((2, 5))),
        pytest.param(
            lambda: torch.compiler.disable(shapes.scale, recursive=False, reason="slow"),
            marks=pytest.mark.since((2, 9)),
        ),
    ],
)
def test_what_was_disabled_stays_disabled(through, target):
    def graphs_around(inner):
        shapes.reset()
        return torch.compile(shapes.calls, backend=counting)(inner, X).tolist(), list(shapes.GRAPHS)

    original = target()
    twin = through(original)
    assert not is_compiled(twin)
    assert graphs_around(twin) == graphs_around(original)
    assert len(shapes.GRAPHS) == 2


@each_serializer
def test_what_was_set_on_a_wrapper_survives(through):
    function, wrapper = build("function"), build("module")
    function.label = "fast"
    wrapper.register_buffer("offset", torch.ones(1))
    wrapper.eval()
    assert through(function).label == "fast"
    assert list(through(wrapper).state_dict()) == list(wrapper.state_dict())
    assert not through(wrapper).training


@pytest.mark.since((2, 1))
@pytest.mark.parametrize("label", ["dill", "cloudpickle", "deepcopy"])
def test_a_wrappers_replaced_forward_survives(label):
    wrapper = build("module")
    wrapper.forward = shapes.plus_one(wrapper.forward)
    twin = SERIALIZERS[label](wrapper)
    assert observe(twin) == observe(wrapper)
    twin.linear.weight.data.zero_()
    assert observe(twin) != observe(wrapper)


@pytest.mark.since((2, 5))
def test_deepcopy_of_a_module_with_its_own_deepcopy_stays_compiled():
    module = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    wrapper = torch.compile(module, backend=counting)
    assert observe(copy.deepcopy(wrapper)) == observe(wrapper)


def test_a_decorated_function_loads_as_itself():
    assert pickle.loads(pickle.dumps(shapes.decorated)) is shapes.decorated


def test_a_function_compiled_under_its_own_name_is_not_loaded_eagerly(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shapes, "scale", build("function"))
        stored = [library.dumps(shapes.scale) for library in (pickle, dill, cloudpickle)]
    for data in stored:
        assert observe(pickle.loads(data))[1] == 1


@each_shape
def test_a_pickle_holds_nothing_of_dynamos(name):
    original = build(name, backend="eager")
    observe(original)
    libraries = (dill, cloudpickle) if name in shapes.BY_VALUE_ONLY else (pickle, dill, cloudpickle)
    for library in libraries:
        twin = library.loads(library.dumps(original))
        observe(twin)
        for data in (library.dumps(original), dill.dumps(twin)):
            for mark in (b"dynamo", b"__compiled_fn", b"_is_torch_compile", b"__builtins_dict"):
                assert mark not in data


class Backend:
    def __call__(self, graph, inputs):
        return counting(graph, inputs)


def local_layer():
    class Layer(nn.Module):
        def forward(self, x):
            return x + 1

    return Layer()


@pytest.mark.parametrize(
    ("make", "library"),
    [
        (lambda: build("module"), pickle),
        (lambda: build("torch.nn module"), pickle),
        (lambda: build("closure"), cloudpickle),
        (lambda: build("function", backend=Backend()), pickle),
        (lambda: torch.compile(nn.Sequential(local_layer()), backend=counting), dill),
    ],
)
@pytest.mark.since((2, 5))
def test_fifty_loads_never_trip_the_recompile_limit(make, library):
    data = library.dumps(make())
    twins = [library.loads(data) for _ in range(50)]
    assert [observe(twin)[1] for twin in twins] == [1] * 50


@pytest.mark.since((2, 5))
def test_loads_by_reference_share_one_graph():
    data = pickle.dumps(build("module"))
    for _ in range(12):
        pickle.loads(data)(X)
    assert len(shapes.GRAPHS) == 1


@pytest.mark.parametrize("library", [dill, cloudpickle])
def test_a_function_that_mentions_settings_modules_pickles_by_value(library):
    from torch._dynamo import config
    from torch.backends import cudnn, mkldnn

    def settings():
        return config, cudnn, mkldnn, torch.backends.cudnn.enabled, torch._dynamo.config.verbose

    assert library.loads(library.dumps(settings))() == settings()


def test_a_loaded_wrapper_has_what_torchs_own_has():
    twin = pickle.loads(pickle.dumps(build("module")))
    assert type(twin) is torch._dynamo.eval_frame.OptimizedModule
    assert observe(twin.dynamo_ctx(shapes.scale))[1] == 1
    assert observe(torch.compile(twin, backend=counting)) == observe(twin)
