"""Finding the parts of a model of transformers, whose inner names change between versions.

Parts are found by their type and their order where that is possible.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

ROLES = ("query", "key", "value", "output", "expand", "contract")


def blocks_of(model: Any) -> nn.ModuleList:
    """The list of a model's transformer blocks."""
    depth = model.config.num_hidden_layers
    return next(m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth)


def linears_of(block: nn.Module) -> dict[str, nn.Linear]:
    """A block's six linear layers, by role."""
    found = [(name, m) for name, m in block.named_modules() if isinstance(m, nn.Linear)]
    # CLIP declares key and value before query, so those three go by their initials.
    by_initial = {name.rsplit(".", 1)[-1][0]: linear for name, linear in found[:3]}
    if len(found) != len(ROLES) or set(by_initial) != set("qkv"):
        raise ValueError(f"its blocks have {len(found)} linear layers, not a ViT's usual six")
    ordered = [by_initial[initial] for initial in "qkv"] + [linear for _, linear in found[3:]]
    return dict(zip(ROLES, ordered, strict=True))


def norms_of(block: nn.Module) -> tuple[nn.LayerNorm, nn.LayerNorm]:
    """The norms before a block's attention and before its feed-forward layers."""
    first, second = (m for m in block.modules() if isinstance(m, nn.LayerNorm))
    return first, second


def layer_scales_of(block: nn.Module) -> list[nn.Parameter]:
    """The factors on a block's two residual branches. Only DINOv2 has them."""
    return [values for name, values in block.named_parameters() if name.endswith("lambda1")]


def stem_of(vit: Any) -> tuple[nn.Module, nn.Module]:
    """What comes before the blocks: the embeddings, and a norm that only CLIP has."""
    tower = getattr(vit, "vision_model", vit)
    return tower.embeddings, getattr(tower, "pre_layrnorm", nn.Identity())


def fill_block(block: nn.Module, state: Mapping[str, Tensor], names: Mapping[str, str]) -> None:
    """Fill a block from a checkpoint that fuses query, key and value.

    `names` maps `qkv`, the other three roles, `norm1` and `norm2` to key patterns in which
    `{}` stands for `weight` or `bias`.
    """
    norm1, norm2 = norms_of(block)
    parts: dict[str, nn.Module] = {**linears_of(block), "norm1": norm1, "norm2": norm2}
    for role, part in parts.items():
        fused = role in ROLES[:3]
        tensors = {
            kind: state[names["qkv" if fused else role].format(kind)] for kind in ("weight", "bias")
        }
        if fused:
            tensors = {kind: tensors[kind].chunk(3)[ROLES.index(role)] for kind in tensors}
        part.load_state_dict(tensors)


def count_blocks(state: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered blocks a checkpoint holds under `prefix`."""
    numbers = (key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix))
    return 1 + max(map(int, numbers), default=0)
