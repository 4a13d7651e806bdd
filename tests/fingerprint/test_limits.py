"""Values without a fingerprint, the user's say, and very deep, shared or hostile ones."""

import copy
import multiprocessing
import pickle
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pairs
import pytest
import torch
from compiled_pickle import explain, fingerprint, register
from pairs import Plain


class Client:
    def __init__(self, host):
        self.host, self.socket = host, socket.socket()

    def __del__(self):
        self.socket.close()


def test_the_error_gives_the_path_and_the_way_out():
    client = Client("a")

    def embed(row):
        return client

    with pytest.raises(pickle.PicklingError) as raised:
        fingerprint(embed)
    assert str(raised.value).startswith(
        "cannot fingerprint embed.__closure__['client'].socket (socket.socket)"
    )
    assert str(raised.value).endswith("give Client a __fingerprint__ method")


def freed(step=1):
    tensor = torch.ones(8)[::step]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make",
    [lambda: (x for x in "a"), lambda: np.frompyfunc(abs, 1, 1), freed, lambda: freed(2)],
)
def test_values_without_a_fingerprint(make):
    with pytest.raises(pickle.PicklingError, match=r"cannot fingerprint dict\['key'\]\[0\] "):
        fingerprint({"key": [make()]})


def test_the_user_names_the_state():
    class Named(Client):
        def __fingerprint__(self):
            return self.host

    class Foreign(Client):
        pass

    class Child(Foreign):
        pass

    register(Foreign, lambda client: client.host)
    for kind in (Named, Foreign, Child):
        assert fingerprint(kind("a")) == fingerprint(kind("a")) != fingerprint(kind("b"))
    assert fingerprint(Foreign("a")) != fingerprint(Child("a"))


def test_named_state_overrides_a_modules_own():
    class Model(torch.nn.Linear):
        def __fingerprint__(self):
            return self.in_features

    assert fingerprint(Model(2, 2)) == fingerprint(Model(2, 2)) != fingerprint(Model(3, 2))


@pytest.mark.parametrize(("kind", "function"), [(Plain(), str), (Plain, 3), (list, len)])
def test_register_refuses_what_it_cannot_honour(kind, function):
    with pytest.raises(TypeError):
        register(kind, function)


WRAPPERS = {
    "list": lambda inner: [inner],
    "tuple": lambda inner: (inner,),
    "dict": lambda inner: {"k": inner},
    "object": lambda inner: Plain(inner=inner),
    "set": lambda inner: frozenset([inner, (1,)]),
    "closure": lambda inner: lambda: inner,
    "module": lambda inner: torch.nn.Sequential(inner or torch.nn.ReLU()),
    "shared list": lambda inner: [inner, inner],
    "shared object": lambda inner: {Plain(a=inner), Plain(b=inner)},
}


def nest(wrap, levels, core=None):
    for _ in range(levels):
        core = wrap(core)
    return core


@pytest.mark.parametrize("name", WRAPPERS)
def test_ten_thousand_levels(name):
    """The shared ones have 2**10000 paths."""
    a, b, c = (nest(WRAPPERS[name], 10_000, core) for core in (None, None, torch.nn.Tanh()))
    assert fingerprint(a) == fingerprint(b) != fingerprint(c)


def test_shared_immutable_values_take_linear_time():
    def tower(core):
        return nest(lambda inner: (inner, inner), 5_000, core)

    assert fingerprint(tower([1])) == fingerprint(tower([1])) != fingerprint(tower([2]))
    assert len(explain(tower([1]), tower([2]))) == 1


class Endless:
    def __reduce__(self):
        return Endless, (Endless(), Endless())


@pytest.mark.parametrize("make", [lambda: nest(WRAPPERS["list"], 100_002), Endless])
def test_past_the_limit(make):
    with pytest.raises(pickle.PicklingError, match="more than 100000 levels"):
        fingerprint(make())


class Reduces:
    def __init__(self, reduce):
        self.reduce = reduce

    def __reduce__(self):
        return self.reduce()


@pytest.mark.parametrize(
    "reduce",
    [
        lambda: None,
        lambda: (),
        lambda: (3, ()),
        lambda: (list, []),
        lambda: (list, (), None, [1]),
        lambda: (dict, (), None, None, iter([1])),
        lambda: (list, (), {1: 2}),
        lambda: (list, (), None, None, None, None, None),
        lambda: 1 / 0,
    ],
)
def test_a_reduce_that_misbehaves(reduce):
    with pytest.raises(pickle.PicklingError, match="Reduces"):
        fingerprint(Reduces(reduce))


@pytest.mark.parametrize("kind", [list, set, dict.fromkeys])
def test_a_container_that_changes_during_the_walk(kind):
    container = kind(Reduces(lambda: container.clear() or (list, ())) for _ in range(20))
    with pytest.raises(pickle.PicklingError, match="changed size"):
        fingerprint(container)


def test_a_state_that_is_the_object_itself():
    class Itself:
        def __fingerprint__(self):
            return self

    with pytest.raises(pickle.PicklingError, match="the object itself"):
        fingerprint(Itself())


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to(np.uint8(1), 2**50),
        lambda: torch.ones(1).expand(2**50),
        lambda: [view[:] for view in [np.zeros(2**28, np.uint8)] * 20_000],
        lambda: Reduces(lambda: (list, (), None, iter(int, 1))),
    ],
)
def test_ctrl_c_interrupts(make, interruptible):
    value = make()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            fingerprint(value)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_threads_and_fork():
    weights = torch.rand(2000, 3000)
    value = [weights, weights.T]
    expected = fingerprint(value)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(fingerprint, [value] * 8)
        context = multiprocessing.get_context("fork")
        queue = context.SimpleQueue()
        child = context.Process(target=lambda: queue.put(fingerprint(value)), daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0 and queue.get() == expected
        assert set(results) == {expected}


def test_a_second_walk_may_begin_while_a_tensor_is_being_read():
    """As another thread's does, whenever torch releases the GIL."""
    tensor = torch.ones(2)
    expected = fingerprint(tensor)

    class Interrupting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert fingerprint(tensor) == expected
            return function(*args, **kwargs or {})

    with Interrupting():
        assert fingerprint(tensor) == expected


def test_hashing_changes_nothing():
    tensor, masked, generator = torch.ones(2), np.ma.array([1]), torch.Generator()
    instance, items = pairs.define("class C: pass\nf = C()"), iter([1, 2])
    before = copy.copy(vars(masked)), set(vars(type(instance))), generator.get_state()
    fingerprint([tensor, masked, generator, instance, items])
    tensor.resize_(1000)
    assert (vars(masked), set(vars(type(instance)))) == before[:2]
    assert torch.equal(generator.get_state(), before[2]) and list(items) == [1, 2]


@pytest.mark.cuda
def test_an_accelerators_tensors_count_as_their_values():
    values = torch.rand(3000, 2000)
    on_device = values.cuda()
    torch.cuda.reset_peak_memory_stats()
    assert fingerprint([on_device, on_device.T]) == fingerprint([values, values.T])
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 8 << 20
