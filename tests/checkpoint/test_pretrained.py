"""With the import alone, `save_pretrained` writes keys that `from_pretrained` loads."""

import pytest
import torch
from compiled_pickle import configure, in_place

pytestmark = [pytest.mark.ecosystem, pytest.mark.filterwarnings("error:compiled_pickle")]


@pytest.fixture
def hub():
    import pretrained

    return pretrained


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def regions(model):
    from accelerate.utils import compile_regions

    return compile_regions(model, backend="eager")


@pytest.mark.parametrize("name", ["llama", "bart", "unet"])
@pytest.mark.parametrize("arguments", [{}, {"max_shard_size": 1000}], ids=["whole", "shards"])
def test_the_files_are_the_plain_models(hub, tmp_path, name, arguments):
    create = getattr(hub, name)
    create().save_pretrained(tmp_path / "plain", **arguments)
    ways = [hub.with_blocks] if name == "unet" else [hub.with_blocks, regions]
    for index, model in enumerate(way(create()) for way in ways):
        before = list(model.named_modules()), list(model.state_dict())
        model.save_pretrained(tmp_path / str(index), **arguments)
        assert files(tmp_path / str(index)) == files(tmp_path / "plain")
        assert (list(model.named_modules()), list(model.state_dict())) == before
    assert hub.same(model, type(model).from_pretrained(tmp_path / "0"))


def test_a_state_dict_from_a_wrapper_around_the_model(hub, tmp_path):
    model = hub.llama()
    state = hub.compiled(model).state_dict()
    keys = list(state)
    model.save_pretrained(tmp_path / "named", state_dict=state)
    model.save_pretrained(tmp_path / "positional", True, state)
    assert list(state) == keys
    assert all(hub.same(model, model.from_pretrained(folder)) for folder in tmp_path.iterdir())


def test_the_hooks_of_a_wrapper_still_run(hub, tmp_path):
    model = hub.with_blocks(hub.llama())
    block = model.model.layers[0]
    block.register_state_dict_pre_hook(lambda *_: block.mlp.up_proj.weight.data.fill_(7))
    model.save_pretrained(tmp_path)
    assert model.from_pretrained(tmp_path).model.layers[0].mlp.up_proj.weight.eq(7).all()


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    "config",
    [
        {"modules_to_save": ["o_proj"]},
        {"target_modules": "all-linear"},
        {
            "target_modules": r".*_orig_mod\..*up_proj",
            "alpha_pattern": {"_orig_mod.mlp.up_proj": 3},
        },
    ],
    ids=["saved modules", "all-linear", "patterns"],
)
def test_an_adapter_loads_onto_the_plain_model(hub, tmp_path, is_whole, config):
    import peft

    if is_whole and "alpha_pattern" in config:
        config = {"target_modules": config["target_modules"]}
    base = (hub.compiled if is_whole else hub.with_blocks)(hub.llama())
    source = hub.perturbed(hub.adapted(base, **config))
    targets = source.peft_config["default"].target_modules
    source.save_pretrained(tmp_path)
    assert source.peft_config["default"].target_modules is targets
    loaded = peft.PeftModel.from_pretrained(hub.llama(), tmp_path)
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(loaded(hub.TOKENS).logits, source(hub.TOKENS).logits)


def test_only_the_constructors_own_wrappers_keep_their_prefix(hub, tmp_path):
    from safetensors.torch import load_file

    model = hub.DenoiserThatCompilesItself()
    model.second = hub.compiled(model.second)
    random = torch.get_rng_state()
    model.save_pretrained(tmp_path)
    assert torch.equal(torch.get_rng_state(), random)
    keys = load_file(tmp_path / "diffusion_pytorch_model.safetensors")
    assert {"first._orig_mod.bias", "second.bias"} < set(keys)
    assert hub.same(model, model.from_pretrained(tmp_path))


def test_a_model_that_compiles_itself_loads_plain_keys_too(hub, tmp_path):
    model = in_place(hub.llama(cls=hub.CompilesItself))
    model.save_pretrained(tmp_path)
    assert hub.same(model, model.from_pretrained(tmp_path))


def test_prefixed_files_still_load_into_a_model_with_those_wrappers(hub, tmp_path):
    import peft
    from safetensors.torch import save_file

    source, model = (hub.with_blocks(hub.llama(seed)) for seed in (0, 1))
    assert model.load_state_dict(source.state_dict()) == ([], [])
    source, model = hub.adapted(source, 0), hub.adapted(model, 1)
    source.peft_config["default"].save_pretrained(tmp_path)
    save_file(peft.get_peft_model_state_dict(source), tmp_path / "adapter_model.safetensors")
    model.load_adapter(tmp_path, "default")
    assert hub.same(source, model)


def test_what_is_right_in_stock_stays_right(hub, tmp_path):
    assert [run.__name__ for run in hub.RIGHT_IN_STOCK if not run(tmp_path / run.__name__)] == []


@pytest.mark.exhaustive
def test_that_is_right_in_stock(run_program):
    run_program("pretrained_with_stock.py")


@pytest.mark.exhaustive
def test_that_is_right_with_portable_state_dicts(hub, tmp_path):
    programs = [run for run in hub.RIGHT_IN_STOCK if run is not hub.compiled_by_its_constructor]
    with configure(portable_state_dicts=True):
        assert [run.__name__ for run in programs if not run(tmp_path / run.__name__)] == []
