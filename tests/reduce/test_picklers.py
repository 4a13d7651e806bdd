"""What a user has built on pickle's Pickler keeps working, and takes compiled objects."""

import copyreg
import io
import pickle
import threading

import cloudpickle
import dill
import pytest
import shapes
import torch
from compiled_pickle import compile_args, is_compiled
from shapes import X, observe

BASES = [pickle.Pickler, pickle._Pickler, dill.Pickler, cloudpickle.CloudPickler]
every_base = pytest.mark.parametrize("base", BASES, ids=lambda base: repr(base).split("'")[1])


class RangesAsText:
    def reducer_override(self, obj):
        return (str, ("mine",)) if isinstance(obj, range) else NotImplemented


class Locked:
    def __init__(self):
        self.items = (lock for lock in [threading.Lock()])

    def __call__(self, graph, inputs):
        return shapes.counting(graph, inputs)


def dumped(create, value, **attributes):
    pickler = create(file := io.BytesIO())
    for name, attribute in attributes.items():
        setattr(pickler, name, attribute)
    pickler.dump(value)
    return file.getvalue()


@every_base
@pytest.mark.parametrize("place", ["before", "after", "instance"])
def test_another_reducer_override_works_beside_ours(base, place):
    bases = {"before": (RangesAsText, base), "after": (base, RangesAsText), "instance": (base,)}
    own = {"reducer_override": RangesAsText().reducer_override} if place == "instance" else {}
    values = [shapes.build(name) for name in ("function", "forward", "@compile")]
    data = dumped(type("Pickler", bases[place], {}), [range(2), *values], **own)
    first, *twins = pickle.loads(data)
    is_hidden_in_stock = base is cloudpickle.CloudPickler and place == "after"
    assert first == (range(2) if is_hidden_in_stock else "mine")
    assert list(map(observe, twins)) == list(map(observe, values))


@every_base
def test_a_pickler_is_left_as_it_was(base):
    pickler = type("Pickler", (RangesAsText, base), {})(io.BytesIO())
    before = set(vars(pickler))
    pickler.dump(shapes.build("function"))
    assert set(vars(pickler)) == before


@pytest.mark.parametrize("base", BASES[:2])
def test_a_dispatch_table_serves_a_backend(base):
    model = torch.compile(shapes.Net(), backend=Locked())
    data = dumped(base, model, dispatch_table={Locked: lambda backend: (Locked, ())})
    assert observe(pickle.loads(data)) == observe(model)


@every_base
def test_persistent_id_serves_a_backend_and_sees_it_once(base):
    stored = []

    class Pickler(base):
        def persistent_id(self, obj):
            if isinstance(obj, Locked):
                stored.append(obj)
                return len(stored) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index):
            return stored[index]

    backend = Locked()
    data = dumped(Pickler, torch.compile(shapes.scale, backend=backend))
    assert compile_args(Unpickler(io.BytesIO(data)).load()) == {"backend": backend}
    assert stored == [backend]


def test_a_failure_elsewhere_is_not_blamed_on_an_argument():
    value = [torch.compile(shapes.scale, backend=Locked()), threading.Lock()]
    with pytest.raises(TypeError, match="lock"):
        dumped(pickle.Pickler, value, dispatch_table={Locked: lambda backend: (Locked, ())})


class Registered(shapes.Net):
    pass


@pytest.mark.since((2, 1))
def test_a_registered_reducer_keeps_module_compile(monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, Registered, lambda module: (Registered, ()))
    module = Registered()
    module.compile(backend=shapes.counting)
    for label, through in shapes.SERIALIZERS.items():
        twin = through(module)
        assert is_compiled(twin) and observe(twin, X)[1] == 1, label
