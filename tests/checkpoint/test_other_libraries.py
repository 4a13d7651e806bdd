"""configure(portable_state_dicts=True) repairs the checkpoints that other libraries write."""

import pytest
import shapes
import torch
from checkpoint.test_state_dicts import build, compiled, process_group, same_weights  # noqa: F401
from compiled_pickle import configure
from torch import nn

pytestmark = pytest.mark.ecosystem


@pytest.fixture(autouse=True)
def portable():
    with configure(portable_state_dicts=True):
        yield


def language_model(compile_layers):
    import transformers

    config = transformers.GPT2Config(n_layer=2, n_embd=8, n_head=2, vocab_size=20, n_positions=8)
    model = transformers.GPT2LMHeadModel(config)
    return with_compiled_layers(model) if compile_layers else model


def with_compiled_layers(model):
    for index, layer in enumerate(model.transformer.h):
        model.transformer.h[index] = compiled(layer)
    return model


def test_safetensors(tmp_path):
    from safetensors.torch import load_file, load_model, save_model

    source, model = build("doubly"), build("partly")
    save_model(source, tmp_path / "model")
    assert set(load_file(tmp_path / "model")) == set(build("plain").state_dict())
    load_model(model, tmp_path / "model")
    assert same_weights(source, model)


def test_save_pretrained(tmp_path):
    source = language_model(compile_layers=True)
    source.lm_head = compiled(source.lm_head)  # tied to the embedding
    source.save_pretrained(tmp_path)
    assert same_weights(source, type(source).from_pretrained(tmp_path))


@pytest.mark.parametrize(("save_compiled", "load_compiled"), [(True, False), (False, True)])
def test_peft(tmp_path, save_compiled, load_compiled):
    import peft
    from safetensors.torch import load_file

    def adapted(compile_layers):
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True)
        model = peft.get_peft_model(language_model(False), config)
        return with_compiled_layers(model) if compile_layers else model

    source, model = adapted(save_compiled), adapted(load_compiled)
    for weight in source.parameters():
        if weight.requires_grad:
            weight.data.normal_()
    source.save_pretrained(tmp_path)
    saved = load_file(tmp_path / "adapter_model.safetensors")
    assert len(saved) == 4 and not any("_orig_mod" in key for key in saved)
    model.load_adapter(tmp_path, "default")
    assert same_weights(source, model)


def test_peft_swaps_adapters(tmp_path):
    import pretrained

    assert pretrained.hotswap_in_a_wrapper(tmp_path) and pretrained.hotswap_in_blocks(tmp_path)


def test_lightning(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", torch.compile)  # undoes the import's wrapping afterwards
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self, kind):
            super().__init__()
            self.model = build(kind)

        def training_step(self, batch, index):
            return self.model(batch).square().sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    source = Task("doubly")
    trainer = lightning.Trainer(
        max_steps=1, logger=False, default_root_dir=tmp_path, accelerator="cpu"
    )
    trainer.fit(source, torch.utils.data.DataLoader(shapes.X, batch_size=2))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    for kind in ("plain", "partly"):
        assert same_weights(source, Task.load_from_checkpoint(tmp_path / "last.ckpt", kind=kind))


def test_averaged_model():
    from torch.optim.swa_utils import AveragedModel

    source = build("doubly")
    averaged, plain = AveragedModel(source), AveragedModel(build("plain"))
    nn.init.zeros_(next(source.parameters()))
    averaged.update_parameters(source)
    plain.load_state_dict(averaged.state_dict())
    assert same_weights(source, plain)


@pytest.mark.parametrize(("source", "target"), [("doubly", "plain"), ("plain", "doubly")])
def test_distributed_checkpoint(tmp_path, process_group, source, target):  # noqa: F811
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    source, direct, model = build(source), build(target), build(target)
    weights, moments = get_state_dict(source, torch.optim.Adam(source.parameters()))
    checkpoint.save({"a": source.state_dict(), "b": weights, "c": moments}, checkpoint_id=tmp_path)

    optimizer = torch.optim.Adam(model.parameters())
    weights, moments = get_state_dict(model, optimizer)
    checkpoint.load({"a": direct, "b": weights, "c": moments}, checkpoint_id=tmp_path)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    assert same_weights(source, direct) and same_weights(source, model)
