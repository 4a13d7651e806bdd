"""`repair` on what real libraries write for a compiled model, which they then load into a plain one."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
from checkpoint.test_command_line import snapshot
from checkpoint.test_other_libraries import language_model
from checkpoint.test_state_dicts import compiled, same_weights
from safetensors.torch import save_file

pytestmark = pytest.mark.ecosystem


def test_stable_baselines3(run):
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1, device="cpu")
    agent.learn(8)
    agent.policy.mlp_extractor = compiled(agent.policy.mlp_extractor)
    agent.policy = compiled(agent.policy)
    agent.save("agent")
    with pytest.raises(RuntimeError, match="_orig_mod"):
        PPO.load("agent")
    members = zipfile.ZipFile("agent.zip").namelist()

    assert "agent.zip: renamed" in run("repair", ".").out
    loaded = PPO.load("agent")
    assert same_weights(loaded.policy, agent.policy) and loaded.num_timesteps == 8
    assert len(loaded.policy.optimizer.state) == 12
    assert zipfile.ZipFile("agent.zip").namelist() == members
    assert "clean" in run("repair", "agent.zip").out


def test_a_sharded_model_in_the_hubs_cache(run):
    from huggingface_hub import save_torch_state_dict

    model = language_model(compile_layers=True)
    revision = Path("models--a--b/snapshots/0123")
    model.config.save_pretrained(revision)
    save_torch_state_dict(model.state_dict(), revision, max_shard_size=2000)
    os.mkdir("models--a--b/blobs")
    for place, path in enumerate(list(revision.iterdir())):
        path.rename(f"models--a--b/blobs/{place}")
        path.symlink_to(f"../../blobs/{place}")
    before = snapshot("models--a--b")

    for named in (revision, "models--a--b", revision / "model.safetensors.index.json"):
        assert "--output" in run("repair", named, status=1).err
    run("repair", revision, "--output", "repaired")
    assert snapshot("models--a--b") == before
    assert same_weights(type(model).from_pretrained("repaired"), model)


@pytest.mark.parametrize("targets", [["h.1._orig_mod.attn.c_attn"], r".*\.1\._orig_mod\..*c_attn"])
def test_a_peft_adapter_and_its_settings(run, targets):
    import peft

    def base(compile_layers):
        torch.manual_seed(0)
        return language_model(compile_layers)

    config = peft.LoraConfig(target_modules=targets, fan_in_fan_out=True, init_lora_weights=False)
    model = peft.get_peft_model(base(True), config)
    config.save_pretrained("adapter")
    trained = {n.replace(".default", ""): p for n, p in model.named_parameters() if p.requires_grad}
    save_file(trained, "adapter/adapter_model.safetensors")

    said = run("repair", "adapter/adapter_model.safetensors", status=1).err
    assert "adapter_config.json holds the same names" in said
    run("repair", "adapter")
    assert same_weights(peft.PeftModel.from_pretrained(base(False), "adapter"), model)


def test_lightning_resumes(run):
    import lightning
    from lightning_regressor import Regressor

    def fit(module, steps, **arguments):
        trainer = lightning.Trainer(
            max_steps=steps, accelerator="cpu", enable_progress_bar=False, logger=False
        )
        trainer.fit(module, torch.utils.data.DataLoader(torch.ones(4, 2)), **arguments)
        return trainer

    module = Regressor(frozen=["net._orig_mod.bias"])
    module.net = compiled(module.net)
    with torch.compiler.set_stance("force_eager"):
        path = fit(module, 4).checkpoint_callback.best_model_path
    run("repair", ".")
    loaded = Regressor.load_from_checkpoint(path)
    assert same_weights(loaded, module) and loaded.hparams.frozen == ["net.bias"]
    assert fit(loaded, 5, ckpt_path=path).global_step == 5


def test_a_trainer_folder_resumes(run):
    import transformers

    def train(model, steps, **arguments):
        settings = transformers.TrainingArguments(
            "runs", max_steps=steps, save_steps=1, use_cpu=True, disable_tqdm=True, report_to=[]
        )
        rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
        return transformers.Trainer(model, settings, train_dataset=rows).train(**arguments)

    model = language_model(compile_layers=True)
    with torch.compiler.set_stance("force_eager"):
        train(model, 1)
    # The keys that transformers writes in a program without this package.
    state = {name: parameter.detach() for name, parameter in model.named_parameters()}
    save_file(state, "runs/checkpoint-1/model.safetensors", {"format": "pt"})
    before = snapshot("runs/checkpoint-1")

    run("repair", "runs")
    after = snapshot("runs/checkpoint-1")
    assert [name for name in before if before[name] != after[name]] == ["model.safetensors"]
    plain = type(model).from_pretrained("runs/checkpoint-1")
    assert same_weights(plain, model)
    assert train(plain, 2, resume_from_checkpoint=True).global_step == 2
