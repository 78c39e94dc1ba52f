"""Random-weight checkpoints in the layouts of CONCH and KEEP."""

import json
import string

import synthetic
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from src_models.evseg.encoders.conch_and_keep import TOKENIZER_NAME


def _filled(shapes):
    generator = torch.Generator().manual_seed(0)
    is_gain = {
        key: len(shape) == 1 and key.endswith(("weight", "gamma")) for key, shape in shapes.items()
    }
    return {
        key: is_gain[key] + 0.04 * torch.randn(shape, generator=generator)
        for key, shape in shapes.items()
    }


def _layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _trunk(prefix, width, depth, grid):
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, 1 + grid**2, width)}
    shapes |= _layer("patch_embed.proj", width, 3, 16, 16) | _layer("norm", width)
    for block in (f"blocks.{number}" for number in range(depth)):
        shapes |= _layer(f"{block}.norm1", width) | _layer(f"{block}.norm2", width)
        shapes |= _layer(f"{block}.attn.qkv", 3 * width, width)
        shapes |= _layer(f"{block}.attn.proj", width, width)
        shapes |= _layer(f"{block}.mlp.fc1", 4 * width, width)
        shapes |= _layer(f"{block}.mlp.fc2", width, 4 * width)
    return {prefix + key: shape for key, shape in shapes.items()}


def write_conch(folder, width=128, depth=4, grid=4, text_depth=2):
    """The text tower is narrow, and gives CONCH's 512 numbers."""
    shapes = {"text_projection": (128, 512), "cls_emb": (128,), "positional_embedding": (128, 128)}
    shapes |= {"token_embedding.weight": (30, 128)} | _layer("ln_final", 128)
    for block in (f"transformer.resblocks.{number}" for number in range(text_depth)):
        shapes |= _layer(f"{block}.ln_1", 128) | _layer(f"{block}.ln_2", 128)
        shapes |= {f"{block}.attn.in_proj_weight": (384, 128), f"{block}.attn.in_proj_bias": (384,)}
        shapes |= _layer(f"{block}.attn.out_proj", 128, 128)
        shapes |= _layer(f"{block}.mlp.c_fc", 512, 128) | _layer(f"{block}.mlp.c_proj", 128, 512)
    shapes = {f"text.{key}": shape for key, shape in shapes.items()}
    unused = {"logit_scale": (), "text_decoder.ln_final.bias": (8,)}
    state = _filled(shapes | unused | _trunk("visual.trunk.", width, depth, grid))
    folder.mkdir()
    torch.save(state, folder / "pytorch_model.bin")

    words = ["<pad>", "<start>", "<end>", "?", *string.ascii_lowercase]
    tokenizer = Tokenizer(models.BPE({w: n for n, w in enumerate(words)}, [], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<start> $A <end>", special_tokens=[("<start>", 1), ("<end>", 2)]
    )
    tokenizer.save(str(folder / TOKENIZER_NAME))
    return state


def write_keep(folder, scale_name):
    folder.mkdir()
    scales = {f"visual.blocks.{n}.ls{m}.{scale_name}": (128,) for n in range(4) for m in (1, 2)}
    state = _filled(_trunk("visual.", 128, 4, 4) | scales)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": synthetic.write_vocabulary(folder), "intermediate_size": 32}
    bert = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    save_file(
        state | {f"text.{k}": v for k, v in bert.state_dict().items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps({"model_type": "keep", "text_config": sizes}))
    return state, bert
