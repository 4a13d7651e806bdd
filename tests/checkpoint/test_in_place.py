"""in_place() gives a compiled model the plain model's looks, and keeps what it does."""

import copy
import functools
import gc
import inspect
import pickle
import weakref

import light
import pytest
import shapes
import torch
from checkpoint.test_state_dicts import process_group, stored  # noqa: F401
from compiled_pickle import (
    compile_args,
    configure,
    fingerprint,
    in_place,
    is_compiled,
    keep_kernels,
    load_state_dict,
    state_dict,
    unwrap,
)
from shapes import GRAPHS, Net, X, add_hook, counting, double_hook, observe
from torch import nn

compiled = functools.partial(torch.compile, backend=counting)
from_2_1 = pytest.mark.since((2, 1))


class Broken(Net):
    def forward(self, x):
        x = self.linear(x)
        torch._dynamo.graph_break()
        return x.cos()


class Outer(nn.Module):
    def __init__(self, *blocks):
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x, scale: float = 2.0):
        for block in self.blocks:
            x = block(x)
        return x * scale


class CallsForward(Outer):
    def forward(self, x):
        return self.blocks[0].forward(x)


class CallsOneForward(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x):
        return self.step(self.second(x))

    def step(self, x):
        return self.first.forward(x)


class OwnCall(Net):
    def __call__(self, x):
        return self.forward(x)


class Scaled(Net):
    factor = 1

    def forward(self, x):
        return self.linear(x) * self.factor


def hooked(module):
    module.register_forward_pre_hook(double_hook)
    module.register_forward_hook(add_hook)
    return module


def shared(compile):
    block = compile(Net())
    return Outer(block, block)


def wrapped_twice(compile):
    block = Net()
    return Outer(compile(block), compile(block))


def disabled_inside(compile):
    disable = torch._dynamo.disable if compile is compiled else compile
    return compile(Outer(Net(), disable(Net()), Net()))


def also_in_place(compile):
    module = Net()
    if compile is compiled:
        module.compile(backend=counting)
    return compile(module)


#: Each takes `compiled`, or a function that leaves a module plain.
MODELS = {
    "whole": lambda compile: compile(Net()),
    "graph break": lambda compile: compile(Broken()),
    "blocks": lambda compile: Outer(*(compile(Net()) for _ in range(10))),
    "shared wrapper": shared,
    "shared original": wrapped_twice,
    "called by forward": lambda compile: CallsForward(compile(Net())),
    "hooks on the wrapper": lambda compile: hooked(compile(Net())),
}
if shapes.TORCH >= (2, 1):  # the wrappers of torch 2.0 run these eagerly, or without their hooks
    MODELS |= {
        "nested": lambda compile: compile(Outer(compile(Net()), compile(nn.Linear(3, 3)))),
        "nested in blocks": lambda compile: Outer(*(compile(Outer(compile(Net()))) for _ in "abc")),
        "Linear": lambda compile: compile(nn.Linear(3, 2)),
        "Sequential": lambda compile: compile(nn.Sequential(nn.Linear(3, 3), nn.ReLU(), Net())),
        "Sequential, graph break": lambda compile: compile(nn.Sequential(Broken(), nn.ReLU())),
        "torch.nn blocks": lambda compile: Outer(compile(nn.Linear(3, 3)), compile(nn.Tanh())),
        "encoder": lambda compile: compile(nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0)),
        "hooks on the original": lambda compile: compile(hooked(Net())),
        "hooks on both": lambda compile: hooked(compile(hooked(Net()))),
        "hooks on a Linear": lambda compile: compile(hooked(nn.Linear(3, 3))),
        "hooks on a Linear's wrapper": lambda compile: hooked(compile(nn.Linear(3, 3))),
        "one called by forward": lambda compile: CallsOneForward(
            compile(Net()), compile(hooked(Net()))
        ),
        "own __call__": lambda compile: compile(OwnCall()),
        "FX": lambda compile: compile(torch.fx.symbolic_trace(Net())),
        "decorated": lambda compile: compile(shapes.Decorated()),
        "also in place": also_in_place,
    }
if shapes.TORCH >= (2, 5):
    MODELS["disabled inside"] = disabled_inside


def build(name, compile=compiled):
    torch.manual_seed(0)
    return MODELS[name](compile)


def plain(name):
    return build(name, lambda module: module)


def behaviour(model):
    """The output, the graphs that ran for it, and those that were compiled."""
    shapes.reset()
    return observe(model), len(GRAPHS)


def looks(model):
    return (
        [(name, type(module).__name__) for name, module in model.named_modules()],
        [name for name, _ in model.named_parameters()],
        list(model.state_dict()),
        [inspect.signature(module.forward) for module in model.modules()],
        repr(model),
    )


@pytest.mark.parametrize("name", MODELS)
def test_it_looks_plain_and_runs_the_wrappers_graphs(name):
    expected = behaviour(build(name))
    assert expected[1] > 0
    model = build(name)
    weights = list(model.parameters())
    shapes.reset()
    model = in_place(model)
    assert not GRAPHS
    assert looks(model) == looks(plain(name))
    assert list(map(id, model.parameters())) == list(map(id, weights))
    assert behaviour(model) == expected
    assert is_compiled(model) and compile_args(model) == {"backend": counting}
    assert in_place(model) is model


#: One of each way in which a module ends up compiled.
KINDS = [
    name
    for name in ("whole", "hooks on both", "nested", "Linear", "hooks on a Linear", "FX")
    if name in MODELS
]


@pytest.mark.parametrize("name", KINDS)
def test_copies_made_before_and_after(name):
    expected = behaviour(build(name))
    model = in_place(build(name))
    twins = [through(model) for through in shapes.SERIALIZERS.values()]
    twins.append(in_place(pickle.loads(pickle.dumps(build(name)))))
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
    shapes.reset()
    for twin in twins:
        assert list(twin.state_dict()) == list(model.state_dict())
        assert observe(twin) == expected[0]
        shapes.reset() if name == "FX" else None  # each copy has a class of its own


@pytest.mark.parametrize("name", [name for name in KINDS if name != "FX"])
def test_fingerprints(name):
    eager = functools.partial(torch.compile, backend="eager")
    model = in_place(build(name, eager))
    digest = fingerprint(model)
    model(X)
    assert fingerprint(model) == fingerprint(copy.deepcopy(model)) == digest
    assert fingerprint(in_place(pickle.loads(pickle.dumps(build(name, eager))))) == digest
    assert fingerprint(model, compile_args=False) == fingerprint(plain(name))
    assert fingerprint(in_place(build(name, torch.compile))) == fingerprint(plain(name))
    other = in_place(build(name, functools.partial(eager, dynamic=True)))
    assert fingerprint(other) != digest


@pytest.mark.parametrize("name", KINDS)
def test_eager_forms(name):
    model, expected = in_place(build(name)), (observe(plain(name))[0], 0)
    assert observe(unwrap(model)) == expected
    with configure(on_load="eager"):
        assert observe(pickle.loads(pickle.dumps(model))) == expected
        assert observe(in_place(pickle.loads(pickle.dumps(build(name))))) == expected
    assert observe(model)[1] > 0


@from_2_1
def test_a_shallow_copy_runs_its_own_attributes():
    model = in_place(compiled(Scaled()))
    twin = copy.copy(model)
    twin.factor = 3
    assert observe(twin) == ((model(X) * 3).tolist(), 1)


@from_2_1
def test_a_decorator_that_is_put_on_forward_later_runs():
    for model in (in_place(compiled(Net())), in_place(Outer(compiled(Net()))).blocks[0]):
        expected = (model(X) + 1).tolist()
        model.forward = shapes.plus_one(model.forward)
        assert observe(model) == (expected, 1)


def test_the_models_forward_runs_compiled():
    assert observe(in_place(compiled(Net())).forward)[1] == 1


@from_2_1
def test_an_edited_graph_module_runs_its_new_code():
    model = in_place(build("FX"))
    next(node for node in model.graph.nodes if node.target == "sin").target = "cos"
    model.recompile()
    assert observe(model) == (model.linear(X).cos().tolist(), 1)


@pytest.mark.since((2, 6))
def test_weights_only_and_recorded_state_dicts():
    model = in_place(torch.compile(nn.Linear(3, 2), backend="eager", dynamic=True))
    with torch.serialization.safe_globals([nn.Linear]):
        loaded = stored(model)
    restored = nn.Linear(3, 2)
    load_state_dict(restored, stored(state_dict(model)), compile=True)
    for twin in (loaded, restored):
        shapes.reset()
        assert torch.equal(twin(X), model(X)) and compile_args(twin) == compile_args(model)
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0


def test_the_arguments_hold():
    model = in_place(compiled(Broken(), fullgraph=True))
    with pytest.raises(torch._dynamo.exc.Unsupported):
        model(X)
    model = in_place(compiled(Net(), dynamic=True, fullgraph=True))
    for rows in (2, 4, 5):
        model(torch.ones(rows, 3))
    assert len(GRAPHS) == 1


def test_what_has_run_is_not_compiled_again():
    wrapper = compiled(Net())
    before = observe(wrapper)
    assert observe(in_place(wrapper)) == observe(wrapper) == before and len(GRAPHS) == 1


def test_an_optimizer_made_earlier_trains_it():
    def trained(convert):
        model = build("blocks")
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        for step in range(3):
            model = convert(model) if step == 1 else model
            optimizer.zero_grad()
            model(X).sum().backward()
            optimizer.step()
        return observe(model)

    assert trained(in_place) == trained(lambda model: model)


def test_a_plain_model_is_left_alone_and_other_values_are_refused():
    model = Net()
    before = dict(vars(model))
    assert in_place(model) is model and vars(model) == before
    with pytest.raises(TypeError, match=r"takes an nn\.Module, not a function"):
        in_place(compiled(shapes.scale))


def test_the_wrapper_is_freed():
    model = build("blocks")
    wrapper = weakref.ref(model.blocks[0])
    in_place(model)
    gc.collect()
    assert wrapper() is None


@from_2_1
def test_compiling_twice():
    build_twice = lambda: compiled(torch.compile(Net(), backend="eager"))
    torch.manual_seed(0)
    expected = behaviour(build_twice())
    torch.manual_seed(0)
    model = in_place(build_twice())
    assert type(model) is Net and behaviour(model) == expected


@pytest.mark.since((2, 5))
def test_a_lazy_module():
    model = in_place(compiled(nn.LazyLinear(2)))
    assert observe(model)[1] == 1 and type(model) is nn.Linear and observe(model)[1] == 1


def noting(calls, label, *arguments):
    calls.append(label)


@from_2_1
@pytest.mark.parametrize("create", [Net, functools.partial(nn.Linear, 3, 3)])
def test_hooks_keep_their_order_flags_and_handles(create):
    calls = []
    note = lambda label: functools.partial(noting, calls, label)
    original = create()
    wrapper = compiled(original)
    handles = [
        handle
        for name, module in (("inner", original), ("outer", wrapper))
        for handle in (
            module.register_forward_pre_hook(note(f"{name} pre")),
            module.register_forward_pre_hook(note(f"{name} first"), prepend=True),
            module.register_forward_hook(note(f"{name} post")),
            module.register_forward_hook(lambda m, a, k, out: out + len(k), with_kwargs=True),
            module.register_state_dict_pre_hook(note(f"{name} save")),
            module.register_load_state_dict_post_hook(note(f"{name} load")),
        )
    ]

    def run(model):
        calls.clear()
        output = model(**{next(iter(inspect.signature(original.forward).parameters)): X})
        model.load_state_dict(model.state_dict())
        return output.tolist(), list(calls)

    expected, graphs = run(wrapper), observe(wrapper)[1]
    model = in_place(wrapper)
    assert run(model) == expected and observe(model)[1] == graphs
    for handle in handles[6:]:
        handle.remove()
    assert run(model)[1] == [call for call in expected[1] if call.startswith("inner")]


def test_a_hook_on_the_wrapper_stays_out_of_a_full_graph():
    wrapper, seen = compiled(Net(), fullgraph=True), []
    wrapper.register_forward_hook(lambda m, a, out: seen.append(out.detach().numpy().tolist()))
    wrapper.register_full_backward_pre_hook(lambda m, outputs: seen.append(outputs[0].tolist()))
    wrapper(X.clone().requires_grad_()).sum().backward()
    in_place(wrapper)(X.clone().requires_grad_()).sum().backward()
    assert len(seen) == 4 and seen[:2] == seen[2:]


@from_2_1
def test_the_same_backward_hooks_run():
    """Newer torch never runs those of a wrapper."""
    wrapper, calls = compiled(Net()), []
    wrapper._orig_mod.register_full_backward_hook(functools.partial(noting, calls, "inner"))
    wrapper.register_full_backward_hook(functools.partial(noting, calls, "outer"))
    wrapper(X.clone().requires_grad_()).sum().backward()
    expected = list(calls)
    in_place(wrapper)(X.clone().requires_grad_()).sum().backward()
    assert calls == expected * 2 and "inner" in calls


@from_2_1
def test_loaded_hooks_with_the_same_ids():
    wrapper = compiled(Net())
    outer = wrapper.register_forward_hook(add_hook)
    wrapper._orig_mod._forward_hooks[outer.id] = lambda module, args, output: output * 3
    expected = observe(wrapper)[0]
    model = in_place(wrapper)
    assert observe(model)[0] == expected
    outer.remove()
    assert torch.allclose(model(X), torch.tensor(expected) - 10, atol=1e-5)


def different_arguments():
    block = Net()
    return Outer(compiled(block), compiled(block, dynamic=True))


def also_eager():
    block = Net()
    return Outer(compiled(block), block)


def hooked_in_one_place():
    block = Net()
    return Outer(hooked(compiled(block)), compiled(block))


def replaced_forward():
    wrapper = compiled(Net())
    wrapper.forward = shapes.plus_one(wrapper.forward)
    return wrapper


def own_buffer():
    wrapper = compiled(Net())
    wrapper.register_buffer("steps", torch.zeros(()))
    return wrapper


def hook_on_the_original_attribute():
    wrapper = compiled(Net())
    wrapper.register_forward_hook(lambda module, args, out: out + module._orig_mod.linear.bias)
    return wrapper


class NeverForward(Net):
    def __call__(self, x):
        return self.other(x)


@pytest.mark.parametrize(
    ("create", "reason"),
    [
        (different_arguments, "compiled both with"),
        (also_eager, "without the wrapper"),
        (hooked_in_one_place, "hooks are not the same"),
        (replaced_forward, "forward was replaced"),
        (own_buffer, "has its own steps"),
        (hook_on_the_original_attribute, "refers to _orig_mod"),
        (lambda: CallsForward(compiled(hooked(Net()))), "parent calls its forward"),
        (lambda: compiled(NeverForward()), "__call__"),
        (lambda: hooked(compiled(OwnCall())), "inside the __call__"),
    ],
)
def test_it_refuses_and_changes_nothing(create, reason):
    model = Outer(hooked(compiled(Net())), create(), compiled(Net()))

    def snapshot():
        copied = lambda value: dict(value) if isinstance(value, dict) else value
        return [
            (name, module, {key: copied(value) for key, value in vars(module).items()})
            for name, module in model.named_modules()
        ]

    before = snapshot()
    with pytest.raises(ValueError, match=rf"blocks\.1.*{reason}.*Nothing was changed"):
        in_place(model)
    assert snapshot() == before


@from_2_1
@pytest.mark.parametrize("is_around", [False, True])
def test_distributed_data_parallel(process_group, is_around):  # noqa: F811
    def parallel():
        torch.manual_seed(0)
        wrap = nn.parallel.DistributedDataParallel
        return compiled(wrap(Net())) if is_around else wrap(compiled(Net()))

    def step(model):
        reductions = []

        def reduce(state, bucket):
            reductions.append(None)
            future = torch.futures.Future()
            future.set_result(bucket.buffer())
            return future

        model.register_comm_hook(None, reduce)
        shapes.reset()
        model(X).sum().backward()
        gradients = [weight.grad.tolist() for weight in model.parameters()]
        return gradients, len(GRAPHS), len(shapes.RUNS), len(reductions)

    expected, model = step(parallel()), in_place(parallel())
    assert list(model.state_dict()) == ["module.linear.weight", "module.linear.bias"]
    assert step(model) == expected and expected[1:] == (1, 1, 1)


@from_2_1
def test_what_distributed_data_parallel_ignores_stays_ignored(process_group):  # noqa: F811
    model = Outer(compiled(nn.BatchNorm1d(3)))
    parallel = nn.parallel.DistributedDataParallel
    parallel._set_params_and_buffers_to_ignore_for_model(model, ["blocks.0._orig_mod.running_var"])
    model = in_place(parallel(model))
    model(X)
    assert list(model.named_module_buffers) == [
        "blocks.0.running_mean",
        "blocks.0.num_batches_tracked",
    ]


@from_2_1
def test_loaded_models_stay_lazy(run_program, tmp_path):
    compile = functools.partial(torch.compile, backend=light.backend)
    blocks = nn.Sequential(compile(light.Probe()), compile(nn.Tanh()))
    (tmp_path / "stored").write_bytes(pickle.dumps([compile(light.Probe()), blocks]))
    run_program("in_place_lazily.py")


@pytest.mark.since((2, 13))
def test_pickles_go_on_carrying_kernels():
    carries = lambda model: b"load_kernels" in pickle.dumps(model)
    kept = keep_kernels(torch.compile(Net()))
    assert carries(in_place(copy.deepcopy(kept))) and carries(in_place(kept))
    assert not carries(in_place(torch.compile(Net())))


@pytest.mark.inductor
@pytest.mark.exhaustive
@pytest.mark.since((2, 13))
def test_kept_kernels_start_it_without_a_compiler(run_program, tmp_path):
    run_program("in_place_with_kernels.py", "stored")
    for index in range(2):
        cold = tmp_path / str(index)
        cold.mkdir()
        empty = {"PATH": "", "TMPDIR": str(cold), "TORCHINDUCTOR_CACHE_DIR": str(cold / "cache")}
        run_program("in_place_with_kernels.py", "stored", index, **empty)
