import pickle

import pytest
import torch
from compiled_pickle import explain, fingerprint
from shapes import SERIALIZERS, X
from torch import nn

pytestmark = pytest.mark.since((2, 13))


class Branching(nn.Module):
    def __init__(self, offset=1):
        super().__init__()
        self.linear, self.constant, self.offset = nn.Linear(3, 3), torch.ones(3), offset
        self.register_buffer("shift", torch.ones(3))

    def forward(self, x, *, scale):
        def positive(x):
            return self.linear(x) + self.constant

        def negative(x):
            return (x - self.shift) * self.offset

        return {"y": torch.cond(x.sum() > 0, positive, negative, (x,))[:, :2] * scale}


def export(offset=1, rows=100):
    torch.manual_seed(0)
    sizes = {"x": {0: torch.export.Dim("rows", max=rows)}, "scale": None}
    return torch.export.export(Branching(offset), (X,), {"scale": X[0, 1]}, dynamic_shapes=sizes)


@pytest.fixture(scope="module")
def program():
    return export()


def outputs(module):
    return [module(x, scale=X[1, 0])["y"].tolist() for x in (X, -X, torch.ones(5, 3))]


@pytest.mark.parametrize("label", SERIALIZERS)
def test_a_program_and_its_module_round_trip(program, label):
    through, module = SERIALIZERS[label], program.module()
    expected = outputs(module)
    assert outputs(through(program).module()) == expected
    twin = through(through(module))
    assert outputs(twin) == expected
    assert explain(module, twin) == explain(program, through(program)) == []
    with pytest.raises(AssertionError, match="Guard failed"):
        twin(torch.ones(2, 4), scale=X[0, 1])
    twin.linear.weight.data.zero_()
    assert outputs(twin) != expected == outputs(module)


def test_a_loaded_module_can_be_compiled(program):
    twin = pickle.loads(pickle.dumps(torch.compile(program.module(), backend="eager")))
    assert outputs(twin) == outputs(program.module())


def test_what_counts_in_an_export(program):
    nudged = export()
    nudged.state_dict["linear.bias"].data.add_(1)
    for view in (lambda value: value, lambda value: value.module()):
        assert fingerprint(view(export())) == fingerprint(view(program))
        others = [view(other) for other in (program, nudged, export(offset=2), export(rows=50))]
        assert len(set(map(fingerprint, others))) == 4


def test_an_export_is_the_same_in_another_process(program, run_program, tmp_path):
    (tmp_path / "stored").write_bytes(pickle.dumps([program, program.module()]))
    done = run_program("load_export.py")
    expected = fingerprint([export(), export().module()])
    assert done.stdout.strip() == f"{outputs(program.module())} {expected}"
