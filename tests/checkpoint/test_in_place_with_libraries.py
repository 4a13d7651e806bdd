"""After in_place(), libraries that know nothing of wrappers work, with no setting on."""

import copy
import functools

import pytest
import shapes
import torch
from checkpoint.test_in_place import Outer, build, compiled, plain
from checkpoint.test_pretrained import hub  # noqa: F401
from checkpoint.test_state_dicts import process_group, same_weights  # noqa: F401
from compiled_pickle import in_place
from shapes import GRAPHS, RUNS, X, counting

# ruff: noqa: F811
pytestmark = [pytest.mark.ecosystem, pytest.mark.filterwarnings("error:compiled_pickle")]


def graphs_run_by(function, *args, **kwargs):
    before = len(RUNS)
    function(*args, **kwargs)
    return len(RUNS) - before


def test_a_moving_average_by_name():
    model = in_place(build("blocks"))
    average = {name: torch.zeros_like(p) for name, p in plain("blocks").named_parameters()}
    for name, weight in model.named_parameters():
        average[name].lerp_(weight.detach(), 0.5)
    model.load_state_dict(average)
    assert shapes.observe(model)[1] == 10


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_peft(hub, tmp_path, is_whole):
    import peft
    from peft.utils.hotswap import hotswap_adapter

    config = {"target_modules": ["layers.1.mlp.up_proj"]}
    logits = lambda model: model(hub.TOKENS).logits
    base = compiled(hub.llama()) if is_whole else hub.with_blocks(hub.llama(), compiled)
    model = hub.adapted(in_place(base), **config)
    assert graphs_run_by(logits, model) == (1 if is_whole else 2)
    model.save_pretrained(tmp_path / "first")
    loaded = peft.PeftModel.from_pretrained(hub.llama(), tmp_path / "first")
    torch.testing.assert_close(logits(loaded), logits(model))

    other, graphs = hub.adapted(hub.llama(), 1, **config), len(GRAPHS)
    other.save_pretrained(tmp_path / "other")
    hotswap_adapter(model, str(tmp_path / "other"), "default", "cpu")
    torch.testing.assert_close(logits(model), logits(other))
    model.load_adapter(tmp_path / "first", "default", is_trainable=True)
    torch.testing.assert_close(logits(model), logits(loaded))
    assert len(GRAPHS) == graphs


def test_trainer_keeps_its_columns_and_resumes(hub, tmp_path):
    create = lambda: in_place(compiled(hub.llama(layers=1)))
    assert hub.resumes(create, tmp_path) and len(RUNS) >= 3


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "is_whole"),
    [({"bf16": True}, False), ({"bf16": True}, True), ({"gradient_checkpointing": True}, True)],
)
def test_trainer_gives_the_plain_models_weights(hub, tmp_path, arguments, is_whole):
    model = (
        compiled(hub.llama(layers=1))
        if is_whole
        else hub.with_blocks(hub.llama(layers=1), compiled)
    )
    hub.trainer(in_place(model), tmp_path, **arguments).train()
    assert RUNS
    trained = hub.trainer(hub.llama(layers=1), tmp_path / "plain", **arguments)
    trained.train()
    loaded = type(trained.model).from_pretrained(tmp_path / "checkpoint-2")
    torch.testing.assert_close(loaded.state_dict(), trained.model.state_dict())


@pytest.fixture(autouse=True)
def fresh_accelerator():
    from accelerate.state import AcceleratorState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def test_accelerates_regional_compilation():
    from accelerate import Accelerator
    from accelerate.utils import compile_regions

    def regions():
        model = Outer(shapes.Net(), shapes.Net())
        model.blocks.append(shapes.Net())
        model.head = torch.nn.Linear(3, 3)
        return model, compile_regions(model, backend=counting)

    expected = graphs_run_by(regions()[1], X), len(GRAPHS)
    shapes.reset()
    source, model = regions()
    keys = list(source.state_dict())
    assert in_place(model) is model and list(model.state_dict()) == keys
    assert not hasattr(model, "_orig_mod")
    assert (graphs_run_by(model, X), len(GRAPHS)) == expected
    assert graphs_run_by(model.head, X) == 1
    assert Accelerator(cpu=True).unwrap_model(model) is model
    assert torch.equal(copy.deepcopy(model)(X), source(X))


def test_accelerates_mixed_precision():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    model = accelerator.prepare(in_place(build("whole")))
    assert shapes.observe(model) == (shapes.observe(accelerator.prepare(plain("whole")))[0], 1)
    model = accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    assert shapes.observe(model) == (shapes.observe(plain("whole"))[0], 1)


def test_lightning(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", torch.compile)  # undoes the import's wrapping afterwards
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = plain("whole")

        def training_step(self, batch, index):
            return self.model(batch).square().sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(task, **arguments):
        shapes.reset()
        steps = 2 if arguments else 1
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            max_epochs=steps, default_root_dir=tmp_path, accelerator="cpu", **quiet
        )
        trainer.fit(task, torch.utils.data.DataLoader(X, batch_size=2), **arguments)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return len(GRAPHS), len(RUNS)

    def with_a_block():
        task = Task()
        task.model = compiled(task.model)
        return task

    for create in (lambda: compiled(Task()), with_a_block):
        expected, task = fit(create()), in_place(create())
        assert fit(task) == expected == (1, 1)
        assert same_weights(task, Task.load_from_checkpoint(tmp_path / "last.ckpt"))
    assert fit(in_place(compiled(Task())), ckpt_path=tmp_path / "last.ckpt") == (1, 1)


def test_diffusers(hub, tmp_path):
    import diffusers

    def sample(pipeline):
        pipeline.set_progress_bar_config(disable=True)
        generator = torch.Generator().manual_seed(0)
        return pipeline(generator=generator, num_inference_steps=1, output_type="np").images

    unet = hub.unet()
    unet.mid_block = compiled(unet.mid_block)
    pipeline = diffusers.DDPMPipeline(in_place(unet), diffusers.DDPMScheduler())
    image = sample(pipeline)
    assert len(RUNS) == 1
    pipeline.save_pretrained(tmp_path)
    assert (sample(diffusers.DDPMPipeline.from_pretrained(tmp_path)) == image).all()


def test_stable_baselines3(tmp_path):
    from stable_baselines3 import PPO

    create = functools.partial(PPO, n_steps=2, batch_size=2, n_epochs=1, device="cpu")
    agent = create("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [2]})
    agent.policy.mlp_extractor = compiled(agent.policy.mlp_extractor)
    agent.policy = in_place(agent.policy)
    before = copy.deepcopy(agent.policy.mlp_extractor)
    assert graphs_run_by(agent.learn, 2) >= 3
    assert not same_weights(before, agent.policy.mlp_extractor)
    agent.save(tmp_path / "agent")
    assert same_weights(agent.policy, PPO.load(tmp_path / "agent", device="cpu").policy)


def test_distributed_checkpoint(tmp_path, process_group):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    source = torch.nn.parallel.DistributedDataParallel(build("blocks"))
    optimizer = torch.optim.Adam(source.parameters())
    in_place(source)(X).sum().backward()
    optimizer.step()
    weights, moments = get_state_dict(source, optimizer)
    checkpoint.save(
        {"a": source.module.state_dict(), "b": weights, "c": moments}, checkpoint_id=tmp_path
    )

    for model in (plain("blocks"), in_place(build("blocks"))):
        direct, other = copy.deepcopy(model), torch.optim.Adam(model.parameters())
        weights, moments = get_state_dict(model, other)
        checkpoint.load({"a": direct, "b": weights, "c": moments}, checkpoint_id=tmp_path)
        set_state_dict(model, other, model_state_dict=weights, optim_state_dict=moments)
        assert same_weights(source, direct) and same_weights(source, model)
        torch.testing.assert_close(other.state_dict()["state"], optimizer.state_dict()["state"])
