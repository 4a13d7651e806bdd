import copy
import io
import itertools
import pickle
from collections import OrderedDict

import pytest
import shapes
import torch
from compiled_pickle import _core, compile_args, configure, is_compiled, load_state_dict, state_dict
from shapes import Net, Stored, X
from torch import nn


def compiled(module, **arguments):
    return torch.compile(module, backend="eager", **arguments)


def partly(model):
    model[0] = compiled(model[0], dynamic=True)
    return model


def in_place(model):
    model[0].compile(backend="eager", fullgraph=True)
    return model


def own_forward(model):
    model[0].forward = compiled(model[0].forward)
    return model


KINDS = {
    "plain": lambda model: model,
    "wholly": compiled,
    "partly": partly,
    "doubly": lambda model: compiled(partly(model)),
    "loaded": lambda model: copy.deepcopy(compiled(partly(model))),
    "forward": own_forward,
    **({"in place": in_place} if shapes.TORCH >= (2, 1) else {}),
}


def build(kind):
    return KINDS[kind](nn.Sequential(Net(), nn.BatchNorm1d(3)))


def same_weights(a, b):
    return all(map(torch.equal, a.parameters(), b.parameters()))


def stored(value, **arguments):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **{"weights_only": True, **arguments})


@pytest.mark.parametrize("kind", KINDS)
def test_the_plain_models_keys_and_metadata(kind):
    model, plain = build(kind), build("plain")
    state = state_dict(model)
    assert list(state) == list(plain.state_dict())
    versions = {path: {"version": local["version"]} for path, local in state._metadata.items()}
    assert versions == plain.state_dict()._metadata
    assert state["0.linear.weight"].data_ptr() == next(model.parameters()).data_ptr()


@pytest.mark.parametrize(("source", "target"), list(itertools.product(KINDS, repeat=2)))
def test_every_direction(source, target):
    source = build(source)
    for state in (source.state_dict(), state_dict(source)):
        keys, model = list(state), build(target)
        assert load_state_dict(model, state) == ([], [])
        assert same_weights(source, model) and list(state) == keys
    with configure(portable_state_dicts=True):
        model = build(target)
        assert list(source.state_dict()) == list(state)
        model.load_state_dict(source.state_dict())
        assert same_weights(source, model)


def test_ordinary_calls_are_unchanged_by_default():
    with configure(portable_state_dicts=True):
        assert "p.0.linear.bias" in build("doubly").state_dict(prefix="p.")
    assert "_orig_mod.0._orig_mod.linear.bias" in build("doubly").state_dict()
    with pytest.raises(RuntimeError, match="Missing key"):
        build("wholly").load_state_dict(build("plain").state_dict())


@pytest.mark.parametrize(
    ("source", "target"), [("wholly", "plain"), ("plain", "partly"), ("partly", "loaded")]
)
def test_keys_that_only_the_prefix_drops_are_warned_of(source, target):
    state, model = build(source).state_dict(), build(target)
    with pytest.warns(UserWarning, match=r"compiled_pickle\.load_state_dict\(model") as caught:
        result = model.load_state_dict(state, False)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert all(repr(keys[0]) in str(caught[0].message) for keys in result)


@pytest.mark.filterwarnings("error")
def test_other_dropped_keys_are_not():
    state = build("partly").state_dict()
    state["0._orig_mod.extra"] = state.pop("0._orig_mod.linear.bias")
    state["0.linear.weight"] = state["0._orig_mod.linear.weight"]
    assert len(build("partly").load_state_dict(state, strict=False).unexpected_keys) == 2
    assert load_state_dict(build("wholly"), build("plain").state_dict(), strict=False) == ([], [])


def test_strict_and_the_result_use_plain_keys():
    state = build("wholly").state_dict()
    state["_orig_mod.0.extra"] = state.pop("_orig_mod.0.linear.bias")
    result = load_state_dict(build("doubly"), state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["0.linear.bias"], ["0.extra"])
    with pytest.raises(RuntimeError, match=r'Missing key\(s\) in state_dict: "0.linear.bias"'):
        load_state_dict(build("doubly"), state)


@pytest.mark.since((2, 1))
def test_assign():
    state = state_dict(build("plain"))
    model = build("doubly").to("meta")
    load_state_dict(model, state, assign=True)
    assert next(model.parameters()).data_ptr() == state["0.linear.weight"].data_ptr()
    assert "assign_to_params_buffers" not in state._metadata["0.linear"]


class Versioned(nn.Linear):
    _version = 7

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        self.seen = metadata["version"]
        state[f"{prefix}bias"] = state.pop(f"{prefix}old_bias")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def test_a_module_sees_its_own_version_and_its_old_keys():
    state = compiled(nn.Sequential(Versioned(1, 1))).state_dict()
    state["_orig_mod.0.old_bias"] = state.pop("_orig_mod.0.bias")
    model = nn.Sequential(compiled(Versioned(1, 1)))
    load_state_dict(model, state)
    assert model[0].seen == 7


def test_only_a_whole_segment_goes():
    model = nn.ModuleDict({"my_orig_mod": compiled(Net()), "_orig_mod_2": nn.PReLU()})
    model.register_buffer("_orig_mod", torch.ones(1))
    keys = [
        "_orig_mod",
        "my_orig_mod.linear.weight",
        "my_orig_mod.linear.bias",
        "_orig_mod_2.weight",
    ]
    assert list(state_dict(model)) == keys


def namesake(wrap_parent, wrap_child):
    child, parent = nn.PReLU(), nn.PReLU()
    child.weight.data.normal_(), parent.weight.data.normal_()
    parent._orig_mod = compiled(child) if wrap_child else child
    return nn.Sequential(compiled(parent) if wrap_parent else parent)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)), ids=str)
def test_a_real_child_with_the_wrappers_name(flags):
    source = namesake(*flags[:2])
    assert list(state_dict(source)) == ["0.weight", "0._orig_mod.weight"]
    for state in (source.state_dict(), state_dict(source)):
        model = namesake(*flags[2:])
        load_state_dict(model, state)
        assert same_weights(source, model)


def test_keys_that_would_collide_are_refused():
    with pytest.raises(ValueError, match=r"'weight' and '_orig_mod.weight' would both become"):
        load_state_dict(nn.PReLU(), {"weight": torch.ones(1), "_orig_mod.weight": torch.ones(1)})


@pytest.fixture
def process_group(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_every_direction_under_ddp(process_group):
    parallel = nn.parallel.DistributedDataParallel
    builders = [
        lambda: build("plain"),
        lambda: build("doubly"),
        lambda: parallel(build("plain")),
        lambda: parallel(build("doubly")),
        lambda: compiled(parallel(build("partly"))),
    ]
    assert list(state_dict(builders[4]())) == list(builders[2]().state_dict())
    for source, target in itertools.product(builders, repeat=2):
        source, target = source(), target()
        load_state_dict(target, source.state_dict())
        assert same_weights(source, target)


@pytest.mark.since((2, 5))
def test_activation_checkpointing_shortens_the_keys():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    source, model = Net(), checkpoint_wrapper(compiled(Net()))
    load_state_dict(model, source.state_dict())
    assert same_weights(source, model) and list(state_dict(model)) == list(source.state_dict())


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "plain"])
def test_the_recorded_compilation_is_restored(kind):
    source, model = build(kind), build("plain")
    state = stored(state_dict(source), weights_only=shapes.TORCH >= (2, 5))
    load_state_dict(model, state)
    assert not is_compiled(model)
    with configure(on_load={"backend": shapes.counting}):
        load_state_dict(model, state, compile=True)
        load_state_dict(model, state, compile=True)
    assert not shapes.GRAPHS
    assert compile_args(model) == compile_args(source) | {"backend": shapes.counting}
    output, runs = shapes.observe(model)
    assert output == source(X).tolist() and runs == 1


def test_stock_torch_accepts_it(fork_program, tmp_path):
    torch.save(state_dict(compiled(Net(), options=None, dynamic=True)), tmp_path / "state.pt")
    fork_program("load_state_with_stock.py")


UNSAFE = [
    {"options": {"cpp.cxx": "/bin/evil"}},
    {"options": {"max_autotune": "yes"}},
    {"options": {"post_grad_custom_post_pass": OrderedDict}},
    {"backend": "tvm"},
    {"backend": OrderedDict},
    {"mode": "other"},
    {"name": "anything"},
]


@pytest.mark.parametrize("arguments", UNSAFE, ids=str)
def test_an_unsafe_record_is_refused_before_anything_is_loaded(arguments):
    source, model = build("wholly"), build("plain")
    state = state_dict(source)
    state._metadata[""]["compiled_pickle"]["compiled"][0]["arguments"] = arguments
    with pytest.raises(pickle.UnpicklingError, match="refusing the compile argument"):
        load_state_dict(model, state, compile=True)
    assert not same_weights(source, model) and not is_compiled(model)


def test_a_callable_backend_is_recorded_as_plain_data():
    state = state_dict(shapes.build("module"))
    (entry,) = state._metadata[""]["compiled_pickle"]["compiled"]
    assert entry["arguments"] == {"backend": ["shapes.counting"]}


@pytest.mark.since((2, 6))
class TestWeightsOnly:
    @pytest.fixture(autouse=True)
    def own_classes(self):
        with torch.serialization.safe_globals([Net, nn.Linear, nn.Sequential, nn.BatchNorm1d]):
            yield

    @pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "plain"])
    def test_a_whole_model_loads(self, kind):
        model = build(kind)
        twin = stored(model)
        assert compile_args(twin) == compile_args(model) and torch.equal(twin(X), model(X))

    def test_a_wrapper_with_state_and_known_options_loads(self):
        model = torch.compile(Net(), options={"max_autotune": True, "max_fusion_size": 3})
        model.register_buffer("extra", torch.ones(1))
        assert compile_args(stored(model)) == compile_args(model)

    @pytest.mark.parametrize("arguments", UNSAFE, ids=str)
    @pytest.mark.parametrize("rebuilder", [_core._record, _core._safe_record])
    def test_an_unsafe_record_is_refused(self, rebuilder, arguments):
        forged = Stored(_core._module, Stored(rebuilder, 1, "compile", arguments), Net())
        with pytest.raises(pickle.UnpicklingError, match=r"refusing|_core._record"):
            stored(forged)

    def test_a_callable_backend_needs_trust(self):
        with pytest.raises(pickle.UnpicklingError, match=r"_core._record"):
            stored(shapes.build("module"))
        assert is_compiled(stored(shapes.build("module"), weights_only=False))
