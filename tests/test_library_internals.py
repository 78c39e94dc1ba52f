"""What we use of torch, accelerate, transformers and peft that they do not promise to keep.

A failure here after an upgrade names the one function to repair.
"""

from pathlib import Path

import peft
import pytest
import torch
import transformers
from torch import nn

from src_models.evseg.encoders import structure
from src_models.evseg.encoders.checkpoint import IMAGENET
from src_models.evseg.encoders.vision import VisionEncoder
from src_models.support.devices import has_fast_bfloat16
from training.recipe import Schedule
from training.runs.trainer import make_accelerator

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 8,
}


def stock_model(kind):
    return getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**SIZES))


def test_has_fast_bfloat16_agrees_with_the_system():
    answer, described = has_fast_bfloat16(), Path("/proc/cpuinfo")
    assert isinstance(answer, bool)
    if described.exists():
        assert answer == ("avx512_bf16" in described.read_text())


def test_make_accelerator_is_not_bound_by_an_earlier_one():
    made = [
        make_accelerator(Schedule(precision=precision), "cpu").mixed_precision
        for precision in ("fp32", "bf16", "fp32")
    ]
    assert made == ["no", "bf16", "no"]


@pytest.mark.parametrize("kind", ["ViT", "Dinov2", "Dinov2WithRegisters", "CLIPVision"])
def test_structure_finds_every_weight_of_a_block_and_the_stem(kind):
    vit = stock_model(kind)
    blocks = structure.blocks_of(vit)
    assert len(blocks) == 2
    layers = [*structure.linears_of(blocks[0]).values(), *structure.norms_of(blocks[0])]
    found = {*nn.ModuleList(layers).parameters(), *structure.layer_scales_of(blocks[0])}
    assert found == set(blocks[0].parameters())

    embeddings, first_norm = structure.stem_of(vit.eval())
    pixels = torch.randn(1, 3, 16, 16)
    entering = vit(pixel_values=pixels, output_hidden_states=True).hidden_states[0]
    torch.testing.assert_close(first_norm(embeddings(pixels)), entering)


def test_prepare_lora_layer_finds_the_matrices_and_stops_the_cast():
    encoder = VisionEncoder(stock_model("Dinov2"), IMAGENET)
    encoder.add_adapters(rank=2, alpha=2)
    down, up = encoder.adapters["0.query.down"], encoder.adapters["0.query.up"]
    assert (down.shape, up.shape) == ((2, 16), (16, 2))

    layers = (m for m in encoder.modules() if isinstance(m, peft.tuners.lora.LoraLayer))
    layer = next(m for m in layers if any(p is down for p in m.parameters()))
    inner = next(m for m in layer.modules() if isinstance(m, nn.Linear) and m.weight is down)
    entering = []
    inner.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        layer(torch.randn(1, 16).bfloat16())
    assert entering == [torch.bfloat16]
