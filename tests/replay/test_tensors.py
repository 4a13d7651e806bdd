"""What Dynamo's guard on a tensor leaves out does not make a stored frame stale."""

import numpy as np
import pytest
import torch
from compiled_pickle import load_kernels, save_kernels
from replay_edits import is_same

pytestmark = [
    *(pytest.mark.inductor, pytest.mark.since((2, 13))),
    pytest.mark.filterwarnings("ignore:compiled_pickle"),
]


def saved(function, inputs, path):
    torch.compiler.reset()
    compiled = torch.compile(function)
    compiled(*inputs)
    save_kernels(compiled, path, skip_tracing=True)
    torch.compiler.reset()
    return load_kernels(function, path)


def leaf():
    return [torch.ones(4, requires_grad=True)]


def computed():
    return [torch.ones(4, requires_grad=True) * 1]


def part(start, length=8):
    return lambda: [torch.arange(float(length))[start : start + 4]]


def write_then_read(x, y):
    x.add_(1)
    return y + 1


def one_array_twice():
    array = np.ones(5, np.float32)
    return [torch.from_numpy(array[:4]), torch.from_numpy(array[1:])]


CASES = {
    "grad_fn": (lambda x: (x.detach() + 1, x.grad_fn is None), leaf, computed),
    "grad_fn of a result": (
        lambda x: (x.detach() + 1, x.contiguous().grad_fn is None),
        *(leaf, computed),
    ),
    "a view": (lambda x: (x + 1, x._base is None), lambda: [torch.ones(4)], part(0)),
    "a storage": (lambda x: (x + 1, x.untyped_storage().size()), part(0), part(0, 9)),
    "shared memory": (write_then_read, lambda: [torch.ones(4), torch.ones(4)], one_array_twice),
}


@pytest.mark.parametrize("name", CASES)
def test_another_tensor_of_the_same_shape_is_not_served(name, tmp_path):
    function, first, second = CASES[name]
    served = saved(function, first(), tmp_path / "kernels")
    with torch._dynamo.config.patch(recompile_limit=0):
        assert is_same(served(*second()), function(*second()))


def test_neither_frames_nor_kernels_serve_another_storage_offset(tmp_path):
    function = lambda x: x.as_strided((2,), (1,), 3) + 1
    served = saved(function, part(0)(), tmp_path / "kernels")
    assert served(*part(2)()).tolist() == [4, 5]


@pytest.mark.parametrize("is_view", [False, True])
def test_a_second_derivative_raises_and_is_not_zero(is_view, tmp_path):
    function = lambda x: ((x * x).sin(), torch.compiler.is_compiling())
    x = torch.ones(4, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(function)
    compiled(x)[0].sum().backward()
    save_kernels(compiled, tmp_path / "kernels", skip_tracing=True)
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=0):
        y, is_replayed = load_kernels(function, tmp_path / "kernels")(x.view(4) if is_view else x)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert is_replayed and torch.allclose(first, 2 * x * (x * x).cos())
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad(first.sum() + x.sum(), x)
