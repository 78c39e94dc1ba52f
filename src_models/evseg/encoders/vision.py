"""A frozen ViT that gives four feature maps, with low-rank adapters."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.errors import EvsegError
from src_models.evseg.encoders.checkpoint import Checkpoint, Statistics
from src_models.evseg.encoders.structure import blocks_of, linears_of

_STOCK: dict[str, tuple[str, dict[str, Any]]] = {
    "vit": ("ViTModel", {"add_pooling_layer": False}),
    "dinov2": ("Dinov2Model", {}),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", {}),
    "clip": ("CLIPVisionModel", {}),
    "clip_vision_model": ("CLIPVisionModel", {}),
}


class VisionEncoder(nn.Module):
    """Wraps a ViT of transformers. `taps` are the blocks whose outputs are the four maps."""

    mean: Tensor
    std: Tensor

    def __init__(self, vit: Any, statistics: Statistics, zoom: float = 1) -> None:
        super().__init__()
        self.zoom = zoom
        self.vit = vit.requires_grad_(False).eval()
        self.width: int = vit.config.hidden_size
        self.patch: int = vit.config.patch_size
        self.options = resizing_options(vit)
        depth = vit.config.num_hidden_layers
        # Blocks 3, 5, 7 and 11 of 12, and the same fractions of any other depth.
        self.taps = [max(0, depth * twelfths // 12 - 1) for twelfths in (4, 6, 8, 12)]
        self.linears = {
            f"{index}.{role}": linear
            for index, block in enumerate(blocks_of(vit))
            for role, linear in linears_of(block).items()
        }
        self.adapters: dict[str, nn.Parameter] = {}
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

    def keep_first_blocks(self, count: int) -> None:
        """Drop the later blocks, and take the four maps at even steps through those that stay."""
        if count > self.vit.config.num_hidden_layers:
            raise EvsegError(
                f"architecture.encoder_blocks: is {count}, but the encoder has only "
                f"{self.vit.config.num_hidden_layers} blocks. Correct the recipe."
            )
        del blocks_of(self.vit)[count:]
        self.vit.config.num_hidden_layers = count
        self.taps = [max(0, count * quarters // 4 - 1) for quarters in (1, 2, 3, 4)]
        self.linears = {n: m for n, m in self.linears.items() if int(n.split(".")[0]) < count}

    def forward(self, images: Tensor) -> list[Tensor]:
        """uint8 (batch, y, x, 3) -> four maps (batch, width, rows, columns) of tokens."""
        pixels = (images.permute(0, 3, 1, 2) - self.mean) / self.std
        pixels = enlarged(pixels, self.zoom, self.patch)
        rows, columns = (side // self.patch for side in pixels.shape[2:])
        output = self.vit(pixel_values=pixels, output_hidden_states=True, **self.options)
        # Class and register tokens come first.
        return [
            output.hidden_states[tap + 1][:, -rows * columns :].mT.unflatten(2, (rows, columns))
            for tap in self.taps
        ]

    def add_adapters(self, rank: int, alpha: float) -> None:
        """Put trainable LoRA on every linear layer, and list it in `adapters` by our own names."""
        from peft import LoraConfig, inject_adapter_in_model

        paths = {module: path for path, module in self.vit.named_modules()}
        targets = {name: paths[linear] for name, linear in self.linears.items()}
        config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(targets.values()))  # type: ignore[arg-type]
        inject_adapter_in_model(config, self.vit)
        for name, path in targets.items():
            down, up = _prepare_lora_layer(self.vit.get_submodule(path))
            self.adapters |= {f"{name}.down": down, f"{name}.up": up}

    def merge_adapters(self, tensors: Mapping[str, Tensor], scale: float) -> None:
        """Fold stored adapters into the weights, so that they cost nothing at inference."""
        for name, linear in self.linears.items():
            update = tensors[f"{name}.up"].float() @ tensors[f"{name}.down"].float()
            linear.weight.data = linear.weight.data + scale * update


def enlarged(pixels: Tensor, zoom: float, patch: int) -> Tensor:
    """Enlarge (batch, 3, y, x) by about `zoom`, to a whole number of the encoder's patches."""
    if zoom == 1:
        return pixels
    size = [patch * round(side * zoom / patch) for side in pixels.shape[2:]]
    return F.interpolate(pixels, size, mode="bicubic")


def load_vision_encoder(
    checkpoint: Checkpoint, window: int, blocks: int = 0, zoom: float = 1
) -> VisionEncoder:
    """Load the encoder with only its first `blocks`, or with all of them if that is 0."""
    with checkpoint.loading():
        vit = load_vit(checkpoint, round(window * zoom))
        encoder = VisionEncoder(vit, checkpoint.statistics, zoom)
    if blocks:
        encoder.keep_first_blocks(blocks)
    return encoder


def _prepare_lora_layer(layer: Any) -> tuple[nn.Parameter, nn.Parameter]:
    """Switch off the layer's cast of its input, and return its two matrices.

    This is the only place that knows the inside of a peft layer.
    """
    # Under mixed precision, peft's cast to the adapters' fp32 would be undone at once.
    layer.cast_input_dtype_enabled = False
    return layer.lora_A["default"].weight, layer.lora_B["default"].weight


def resizing_options(vit: Any) -> dict[str, bool]:
    """The arguments with which a ViT takes images of any size. DINOv2 always does."""
    return {} if vit.config.model_type.startswith("dinov2") else {"interpolate_pos_encoding": True}


def load_vit(checkpoint: Checkpoint, window: int) -> Any:
    """A checkpoint's vision tower, as a model of transformers for images of about `window`."""
    import transformers  # Imported late: it takes seconds, and a cached graph does without it.

    layout = checkpoint.layout
    if layout in _STOCK:
        class_name, options = _STOCK[layout]
        return checkpoint.pretrained(getattr(transformers, class_name), **options)
    if layout in ("conch", "keep"):
        from src_models.evseg.encoders.conch_and_keep import conch_trunk, keep_trunk

        return conch_trunk(checkpoint) if layout == "conch" else keep_trunk(checkpoint, window)
    raise EvsegError(
        f"{checkpoint.source}: is a {layout} model, which cannot be the vision encoder. "
        "Choose CONCH, KEEP, or a stock ViT, DINOv2 or CLIP."
    )
