"""A network to and from a bundle's `model.safetensors`, under names of our own."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from src_models.bundle import EVIDENCE, REMEDY, WEIGHTS, Bundle
from src_models.config import ModelConfig
from src_models.encoders.checkpoint import Checkpoint, under
from src_models.encoders.vision import VisionEncoder, load_vision_encoder
from src_models.errors import EvsegError, cause_of
from src_models.network.segmenter import Segmenter, TextEmbeddings
from src_models.stored import replacing


def trained_tensors(network: Segmenter) -> dict[str, Tensor]:
    """The live adapters and head."""
    adapters = {f"adapters.{name}": value for name, value in network.encoder.adapters.items()}
    return {**adapters, **dict(network.head.named_parameters("head"))}


def write_weights(network: Segmenter, path: Path, *, half: bool) -> None:
    text = {f"text.{name}": network.get_buffer(name) for name in TextEmbeddings._fields}
    tensors = {
        name: value.detach().to("cpu", torch.float16 if half else torch.float32).contiguous()
        for name, value in (trained_tensors(network) | text).items()
    }
    with replacing(path) as draft:
        draft.write_bytes(save(tensors, {"sha256": checksum(tensors)}))


def read_weights(bundle: Bundle) -> dict[str, Tensor]:
    path = bundle.folder / WEIGHTS
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in sorted(file.keys())}
            stated = (file.metadata() or {}).get("sha256")
    except (OSError, SafetensorError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)}). {REMEDY}") from error
    if stated != checksum(tensors):
        raise EvsegError(f"{path}: is damaged (its checksum does not match). {REMEDY}")
    for name in TextEmbeddings._fields:
        if len(getattr(bundle.bank, name)) != len(tensors[f"text.{name}"]):
            raise EvsegError(
                f"{bundle.folder / EVIDENCE}: its {name} texts are not those that the model was "
                "trained with. Restore the file; to change the bank, train with --bank."
            )
    return {name: value.float() for name, value in tensors.items()}


def load_encoder(config: ModelConfig) -> VisionEncoder:
    checkpoint = Checkpoint.find(config.encoder.vision, config.encoder.revision)
    if checkpoint.sha256() != config.encoder.sha256:
        raise EvsegError(
            f"{checkpoint.folder}: is not the encoder that this model was trained on (the "
            f"checksums differ). Delete it and download {config.encoder.vision} again."
        )
    return load_vision_encoder(checkpoint, config.window)


def load_network(bundle: Bundle) -> Segmenter:
    """The network for inference, with its adapters merged."""
    tensors = read_weights(bundle)
    sizes = bundle.config.architecture
    text = TextEmbeddings(**under("text.", tensors))
    network = Segmenter(load_encoder(bundle.config), text, sizes)
    try:
        network.head.load_state_dict(under("head.", tensors))
        adapters = under("adapters.", tensors)
        if {min(value.shape) for value in adapters.values()} != {sizes.lora_rank} - {0}:
            raise ValueError("the adapters have another rank")
        if adapters:
            network.encoder.merge_adapters(adapters, sizes.lora_alpha / sizes.lora_rank)
    except (KeyError, RuntimeError, ValueError) as error:
        raise EvsegError(
            f"{bundle.folder / WEIGHTS}: does not fit the architecture in config.json. {REMEDY}"
        ) from error
    return network.requires_grad_(False).eval()


def checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
