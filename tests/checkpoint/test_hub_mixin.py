"""A model with the Hub's mixin gets all its weights back from `from_pretrained`."""

import dataclasses

import pytest
import torch
from checkpoint.test_state_dicts import compiled
from compiled_pickle import is_compiled
from huggingface_hub import ModelHubMixin, PyTorchModelHubMixin
from safetensors.torch import load_file
from torch import nn

pytestmark = [pytest.mark.ecosystem, pytest.mark.filterwarnings("error:compiled_pickle")]


class Net(nn.Module, PyTorchModelHubMixin):
    def __init__(self, width=2):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.blocks[1].weight = self.blocks[0].weight


@dataclasses.dataclass
class Config:
    width: int


class CompilesItself(nn.Module, PyTorchModelHubMixin):
    def __init__(self, config: Config):
        super().__init__()
        self.first = torch.compile(nn.Linear(config.width, 1), backend="eager")
        self.second = nn.Linear(1, 1)


class PicklesItself(nn.Sequential, ModelHubMixin):
    def _save_pretrained(self, folder):
        torch.save(self, folder / "model.pt")


def weights(model):
    return [weight.tolist() for weight in model.parameters()]


def test_the_files_are_the_plain_models(tmp_path):
    model = Net(width=3)
    model.save_pretrained(tmp_path / "plain")
    model.blocks[1] = compiled(model.blocks[1])
    compiled(model).save_pretrained(tmp_path / "compiled")
    for path in (tmp_path / "plain").iterdir():
        assert (tmp_path / "compiled" / path.name).read_bytes() == path.read_bytes()
    assert weights(Net.from_pretrained(tmp_path / "compiled", strict=True)) == weights(model)
    assert is_compiled(model.blocks[1])


def test_a_block_that_the_constructor_compiles_keeps_its_prefix(tmp_path):
    model = CompilesItself(Config(3))
    model.second = compiled(model.second)
    model.save_pretrained(tmp_path)
    assert {"first._orig_mod.bias", "second.bias"} < set(load_file(tmp_path / "model.safetensors"))
    assert weights(CompilesItself.from_pretrained(tmp_path, strict=True)) == weights(model)


def test_a_class_may_save_itself_in_its_own_way(tmp_path):
    model = PicklesItself(compiled(nn.Linear(1, 1)))
    model.save_pretrained(tmp_path)
    loaded = torch.load(tmp_path / "model.pt", weights_only=False)
    assert list(loaded.state_dict()) == ["0.weight", "0.bias"] and weights(loaded) == weights(model)
