"""Weights count wherever an object holds them, and reading them is safe beside other threads."""

import contextlib
import threading

import pytest
import torch
from compiled_pickle import FingerprintError, fingerprint, register
from pairs import Plain


class Reduced(Plain):
    def __reduce__(self):
        return Reduced, ()


class Dropping(Plain):
    def __getstate__(self):
        return {"held": None}


class DroppingModule(torch.nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = [held]

    def __getstate__(self):
        return vars(self) | {"held": None}


HOLDERS = {
    "directly": lambda model: model,
    "in a table": lambda model: {"a": [model.weight]},
    "in an object": lambda model: Plain(model=model),
    "as a method": lambda model: model.forward,
    "compiled": lambda model: torch.compile(model.forward, backend="eager"),
}


@pytest.mark.parametrize("cls", [Reduced, Dropping, DroppingModule])
@pytest.mark.parametrize("how", HOLDERS)
def test_weights_that_a_pickle_leaves_out_count(cls, how):
    model = torch.nn.Linear(1, 1)
    value = cls(held=HOLDERS[how](model))
    before = fingerprint(value)
    assert fingerprint(value) == before
    model.weight.data += 1
    assert fingerprint(value) != before


def test_a_class_can_say_that_they_are_not_state():
    class Named(Reduced):
        def __fingerprint__(self):
            return "name"

    class Registered(Reduced):
        pass

    register(Registered, lambda value: "name")
    for cls in (Named, Registered):
        assert fingerprint(cls(held=torch.ones(1))) == fingerprint(cls(held=torch.zeros(1)))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::9, 3]], ids="wts")
def test_another_thread_may_move_or_resize_a_tensor(view):
    def move(tensor):
        tensor.untyped_storage().resize_(tensor.numel() * 8)
        tensor.share_memory_()

    for _ in range(6):
        whole = torch.arange(9_000_000.0).view(3000, 3000)  # large enough to be unmapped when freed
        tensor = view(whole)
        expected = fingerprint(tensor.clone())
        (thread := threading.Thread(target=move, args=[whole])).start()
        while thread.is_alive():
            with contextlib.suppress(FingerprintError):
                fingerprint(tensor)
        assert fingerprint(tensor) == expected
