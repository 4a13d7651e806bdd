"""Hugging Face models with compiled parts, and programs that save and load them.

This does not import the package, so that a process can also run the programs as stock does.
"""

import functools
import inspect

import diffusers
import peft
import torch
import transformers
from safetensors.torch import load_file, load_model
from torch import nn

compiled = functools.partial(torch.compile, backend="eager")
TOKENS = torch.arange(8).reshape(2, 4)


def llama(seed=0, layers=2, cls=transformers.LlamaForCausalLM):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    return cls(
        transformers.LlamaConfig(
            **sizes, num_hidden_layers=layers, tie_word_embeddings=True, use_cache=False
        )
    )


def bart(seed=0):
    """Its inner model has tied weights of its own."""
    torch.manual_seed(seed)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 4}
    sides = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
    config = transformers.BartConfig(vocab_size=9, d_model=4, max_position_embeddings=8, **sides)
    return transformers.BartForConditionalGeneration(config)


def unet(seed=0):
    torch.manual_seed(seed)
    return diffusers.UNet2DModel(
        sample_size=4,
        block_out_channels=(4,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
        add_attention=False,
    )


def with_blocks(model, compile=compiled):
    for name, module in list(model.named_modules()):
        if type(module).__name__ in ("LlamaDecoderLayer", "BartModel", "ResnetBlock2D"):
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, compile(module))
    return model


class CompilesItself(transformers.LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.layers[0] = torch.compile(self.model.layers[0], backend="eager")


class DenoiserThatCompilesItself(diffusers.ModelMixin, diffusers.ConfigMixin):
    @diffusers.configuration_utils.register_to_config
    def __init__(self, width=2):
        super().__init__()
        self.first = torch.compile(nn.Linear(width, width), backend="eager")
        self.second = nn.Linear(width, width)


def adapted(model, seed=0, **config):
    torch.manual_seed(seed)
    config = {"target_modules": ["up_proj"], "r": 2, "init_lora_weights": False, **config}
    return peft.get_peft_model(model, peft.LoraConfig(**config))


def perturbed(model):
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_()
    return model


def same(a, b):
    pairs = zip(a.parameters(), b.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def trainer(model, folder, **arguments):
    rows = [{"input_ids": row, "labels": row, "unused": "text"} for row in [*TOKENS, *TOKENS + 1]]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=2,
        save_steps=1,
        learning_rate=0.1,
        per_device_train_batch_size=2,
        use_cpu=True,
        disable_tqdm=True,
        **arguments,
    )
    return transformers.Trainer(model, arguments, train_dataset=rows)


def resumes(create, folder, **arguments):
    """Whether a run that is resumed, with other trainable weights, ends as the whole run did."""
    whole = trainer(create(), folder, **arguments)
    whole.train()
    resumed = trainer(perturbed(create()), folder / "again", **arguments)
    resumed.train(str(folder / "checkpoint-1"))
    return same(whole.model, resumed.model)


def _resumes_eagerly(create, folder, **arguments):
    with torch.compiler.set_stance("force_eager"):  # the keys are the same, and this is quicker
        return resumes(create, folder, **arguments)


def trainer_with_blocks(folder):
    return _resumes_eagerly(lambda: with_blocks(llama()), folder)


def trainer_with_a_wrapper(folder):
    def create():
        wrapper = compiled(with_blocks(llama()))
        wrapper.forward.__signature__ = inspect.signature(wrapper._orig_mod.forward)
        return wrapper

    return _resumes_eagerly(create, folder)


def trainer_with_an_adapter(folder):
    return _resumes_eagerly(
        lambda: with_blocks(adapted(llama(), modules_to_save=["o_proj"])), folder
    )


def _reloads(create, load, folder, **arguments):
    source, model = create(0), create(1)
    source.save_pretrained(folder, **arguments)
    load(model, folder)
    return same(source, model)


def _llama(seed):
    return with_blocks(llama(seed))


def strict_load(folder):
    def load(model, folder):
        model.load_state_dict(load_file(folder / "diffusion_pytorch_model.safetensors"))

    return _reloads(lambda seed: with_blocks(unet(seed)), load, folder)


def safetensors_load_model(folder):
    return _reloads(
        _llama, lambda model, _: load_model(model, folder / "model.safetensors"), folder
    )


def shards(folder):
    def load(model, folder):
        result = transformers.trainer_utils.load_sharded_checkpoint(model, folder, strict=False)
        assert not result.unexpected_keys and len(result.missing_keys) == 1  # the tied one

    return _reloads(_llama, load, folder, max_shard_size=2500)


def accelerate_loader(folder):
    from accelerate import load_checkpoint_in_model

    def load(devices, model, folder):
        file = folder / "diffusion_pytorch_model.safetensors"
        load_checkpoint_in_model(model, str(file), device_map=devices)

    return all(
        _reloads(lambda seed: with_blocks(unet(seed)), functools.partial(load, devices), folder)
        for devices in (None, {"": "cpu"})
    )


def compiled_by_its_constructor(folder):
    source = llama(cls=CompilesItself)
    source.save_pretrained(folder)
    denoiser = DenoiserThatCompilesItself()
    denoiser.save_pretrained(folder / "denoiser")
    loaded = type(denoiser).from_pretrained(folder / "denoiser")
    return same(source, type(source).from_pretrained(folder)) and same(denoiser, loaded)


def adapter_onto_blocks(folder):
    config = {"target_modules": "all-linear"}
    source = perturbed(adapted(_llama(0), **config))
    source.save_pretrained(folder)
    return same(source, peft.PeftModel.from_pretrained(_llama(0), folder))


def adapter_onto_a_wrapper(folder):
    source = perturbed(adapted(compiled(llama())))
    source.save_pretrained(folder)
    return same(source, peft.PeftModel.from_pretrained(compiled(llama()), folder))


def transformers_own_adapter(folder):
    source, model = _llama(0), _llama(0)
    source.add_adapter(peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False))
    source.save_pretrained(folder)
    model.load_adapter(str(folder))
    return same(source, model)


def _swaps(wrap, folder):
    from peft.utils.hotswap import hotswap_adapter

    create = lambda seed: wrap(adapted(llama(), seed))
    swap = lambda model, folder: hotswap_adapter(model, str(folder), "default", "cpu")
    return _reloads(create, swap, folder)


def hotswap_in_blocks(folder):
    return _swaps(with_blocks, folder)


def hotswap_in_a_wrapper(folder):
    return _swaps(compiled, folder)


#: Each takes a folder, and returns whether the weights came back. They all do in stock.
RIGHT_IN_STOCK = [
    trainer_with_blocks,
    trainer_with_a_wrapper,
    trainer_with_an_adapter,
    strict_load,
    safetensors_load_model,
    shards,
    accelerate_loader,
    compiled_by_its_constructor,
    adapter_onto_blocks,
    adapter_onto_a_wrapper,
    transformers_own_adapter,
    hotswap_in_blocks,
    hotswap_in_a_wrapper,
]
