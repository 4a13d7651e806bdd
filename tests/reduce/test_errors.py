import pickle
import threading

import pytest
import shapes
import torch
from compiled_pickle import _core, configure
from shapes import SERIALIZERS, Stored, X, observe


def stored_function(*fields):
    return pickle.dumps(Stored(_core._function, Stored(_core._record, *fields), shapes.scale))


class Unpicklable:
    def __init__(self):
        self.items = (item for item in [threading.Lock()])

    def __call__(self, graph, inputs):
        return graph.forward


@pytest.mark.parametrize("label", [label for label in SERIALIZERS if label != "deepcopy"])
def test_an_unpicklable_backend_is_named(label):
    with pytest.raises(pickle.PicklingError, match=r"argument backend=.*Unpicklable"):
        SERIALIZERS[label](torch.compile(shapes.Net(), backend=Unpicklable()))


def test_a_missing_backend_is_an_error_at_every_call():
    twin = pickle.loads(stored_function(1, "compile", {"backend": "no_such_backend"}))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"loaded scale.*no_such_backend"):
            twin(X)


def test_an_argument_that_this_torch_lacks_is_named_and_can_be_dropped():
    data = stored_function(1, "compile", {"backend": shapes.counting, "warp_speed": 9})
    with pytest.raises(pickle.UnpicklingError, match=r"warp_speed=9: torch .* no such argument"):
        pickle.loads(data)
    with configure(on_load={"warp_speed": None}):
        assert observe(pickle.loads(data))[1] == 1


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(pickle.UnpicklingError, match=r"format version 2.*upgrade"):
        pickle.loads(stored_function(2, "anything"))


@pytest.mark.parametrize(
    "fields",
    [
        (),
        ("1", "compile", {}),
        (0, "compile", {}),
        (1, "compile"),
        (1, "other", {}),
        (1, "compile", []),
        (1, "compile", {1: 2}),
        (1, "compile", {"backend": 3}),
        (1, "compile", {"options": "fast"}),
        (1, "compile", {"fullgraph": "no"}),
        (1, "compile", {"disable": True}),
    ],
    ids=str,
)
def test_a_malformed_record_is_refused(fields):
    with pytest.raises(pickle.UnpicklingError, match="malformed compile record"):
        pickle.loads(stored_function(*fields))


RECORD = Stored(_core._record, 1, "compile", {})


@pytest.mark.parametrize(
    "stored",
    [
        Stored(_core._function, {}, shapes.scale),
        Stored(_core._function, RECORD, 3),
        Stored(_core._module, RECORD, shapes.scale),
        Stored(_core._forward, RECORD, 3),
        Stored(_core._in_place, RECORD, dict),
        Stored(_core._named, RECORD, "shapes", "removed", 0),
        Stored(_core._named, RECORD, "shapes", "scale", 2),
    ],
)
def test_a_loader_refuses_the_wrong_parts(stored):
    with pytest.raises((pickle.UnpicklingError, TypeError), match=r"compiled|Record"):
        pickle.loads(pickle.dumps(stored))
