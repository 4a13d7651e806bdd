"""Model families from small configs, each as a model and the keyword arguments of a call."""

import torch
from torch import nn

TEXT = {
    "vocab_size": 64,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 32,
}
DECODER = {**TEXT, "num_key_value_heads": 1, "head_dim": 8, "pad_token_id": 0}
VISION = {**TEXT, "image_size": 16, "patch_size": 8}


def _tokens():
    """Without padding, eager Transformers drops the mask, and so reads other settings."""
    mask = torch.tensor([[1] * 6, [1] * 5 + [0]])
    return {"input_ids": torch.randint(3, 60, (2, 6)), "attention_mask": mask}


def _pixels():
    return {"pixel_values": torch.rand(2, 3, 16, 16)}


def _translation():
    return {**_tokens(), "decoder_input_ids": torch.randint(3, 60, (2, 4))}


def _hub(model, config, inputs, **settings):
    def build():
        import transformers

        return getattr(transformers, model)(getattr(transformers, config)(**settings)), inputs()

    return build


def _mlp():
    layers = nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4), nn.Softmax(1)
    return nn.Sequential(*layers), {"input": torch.rand(3, 8)}


def _convolutional():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers), {"input": torch.rand(2, 3, 8, 8)}


def _encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2), {"src": torch.rand(2, 5, 16)}


def _recurrent():
    return nn.LSTM(4, 8), {"input": torch.rand(5, 2, 4)}


def _unet():
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
    )
    return model, {"sample": torch.rand(1, 3, 8, 8), "timestep": torch.tensor([3])}


FAMILIES = {
    "MLP": _mlp,
    "CNN": _convolutional,
    "nn.TransformerEncoder": _encoder,
    "nn.LSTM": _recurrent,
    "BERT": _hub("BertModel", "BertConfig", _tokens, **TEXT),
    "RoBERTa": _hub("RobertaForMaskedLM", "RobertaConfig", _tokens, **TEXT),
    "DistilBERT": _hub(
        "DistilBertModel",
        "DistilBertConfig",
        _tokens,
        **{"vocab_size": 64, "dim": 16, "hidden_dim": 32, "n_layers": 2, "n_heads": 2},
    ),
    "GPT-2": _hub(
        "GPT2LMHeadModel",
        "GPT2Config",
        _tokens,
        **{"vocab_size": 64, "n_embd": 16, "n_layer": 2, "n_head": 2},
    ),
    "Llama": _hub("LlamaForCausalLM", "LlamaConfig", _tokens, **DECODER),
    "Qwen3": _hub("Qwen3ForCausalLM", "Qwen3Config", _tokens, **DECODER),
    "Gemma 2": _hub("Gemma2ForCausalLM", "Gemma2Config", _tokens, **DECODER),
    "T5": _hub(
        "T5ForConditionalGeneration",
        "T5Config",
        _translation,
        **{"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2},
    ),
    "ViT": _hub("ViTModel", "ViTConfig", _pixels, **VISION),
    "CLIP": _hub("CLIPVisionModel", "CLIPVisionConfig", _pixels, **VISION),
    "ResNet": _hub(
        "ResNetModel", "ResNetConfig", _pixels, embedding_size=8, hidden_sizes=[8], depths=[1]
    ),
    "UNet": _unet,
}


def build(name, seed=0):
    torch.manual_seed(seed)
    model, inputs = FAMILIES[name]()
    return model.eval(), inputs


def generate(model, inputs):
    """Return the logits of a few steps of decoding with a static cache."""
    settings = {"max_new_tokens": 4, "min_new_tokens": 4, "cache_implementation": "static"}
    found = model.generate(**inputs, **settings, output_logits=True, return_dict_in_generate=True)
    return found.sequences, found.logits
