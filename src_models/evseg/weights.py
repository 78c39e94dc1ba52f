"""Writing a network to a bundle's safetensors files, and loading it from there.

Each file has a checksum. The tensors have names of our own, so that no rename in a library can
break a stored model.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from src_models.config import ModelConfig
from src_models.errors import EvsegError, cause_of, option
from src_models.evseg.atlas import FAMILIARITY, PROJECTION
from src_models.evseg.bundle import ATLAS, EVIDENCE, REMEDY, WEIGHTS, Bundle
from src_models.evseg.encoders.checkpoint import Checkpoint, tensors_under
from src_models.evseg.encoders.vision import VisionEncoder, load_vision_encoder
from src_models.evseg.evidence.bank import Bank
from src_models.evseg.network.segmenter import Segmenter, TextEmbeddings
from src_models.support.stored import replacing

# Weights of format 1 do not record their texts. These are those of starter-1, by its checksum.
_FIRST_FORMAT_TEXTS = {
    "d4fe37c1cd54ca2ab7a3ed9b98c7d44167383e2601e64751d81844a0946bf3d6": (
        "0b2ade1f698ec451ce95ae5236f91752f89e0aaaa4d3833fcfba331881489b3c"
    ),
}


def write_tensors(
    tensors: Mapping[str, Tensor], path: Path, notes: Mapping[str, str] | None = None
) -> None:
    """Write the file atomically, with `notes` and a checksum as its metadata."""
    packed = {name: value.contiguous() for name, value in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(packed, {**(notes or {}), "sha256": checksum(packed)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and notes. A checksum that does not match is an error."""
    tensors, notes = read_unchecked(path)
    if notes.get("sha256") != checksum(tensors):
        raise EvsegError(f"{path}: is damaged (its checksum does not match). {REMEDY}")
    return tensors, notes


def read_unchecked(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and notes, for a caller that compares the checksum itself."""
    try:
        with safe_open(path, "pt") as file:
            # Copies, since Windows cannot replace a file while a tensor is mapped from it.
            tensors = {name: file.get_tensor(name).clone() for name in sorted(file.keys())}
            return tensors, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)}). {REMEDY}") from error


def checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def trained_tensors(network: Segmenter) -> dict[str, Tensor]:
    """The parameters of the adapters and the head, by their stored names. They are not copies."""
    adapters = {f"adapters.{name}": value for name, value in network.encoder.adapters.items()}
    return {**adapters, **dict(network.head.named_parameters("head"))}


def write_weights(network: Segmenter, bank: Bank, path: Path, *, half: bool) -> None:
    text = {f"text.{name}": network.get_buffer(name) for name in TextEmbeddings._fields}
    tensors = {
        name: value.detach().to("cpu", torch.float16 if half else torch.float32).contiguous()
        for name, value in (trained_tensors(network) | text).items()
    }
    write_tensors(tensors, path, {"texts": texts_digest(bank)})


def read_weights(bundle: Bundle) -> dict[str, Tensor]:
    """The stored tensors in fp32, after a check that they were trained with the bundle's bank."""
    tensors, notes = read_tensors(bundle.folder / WEIGHTS)
    stated = notes.get("texts") or _FIRST_FORMAT_TEXTS.get(notes["sha256"])
    counts = [
        (len(getattr(bundle.bank, n)), len(tensors[f"text.{n}"])) for n in TextEmbeddings._fields
    ]
    if stated not in (None, texts_digest(bundle.bank)) or any(a != b for a, b in counts):
        raise EvsegError(
            f"{bundle.folder / EVIDENCE}: its texts, or their order, are not those that the model "
            f"was trained with. Restore the file; to change the bank, train with {option('bank')}."
        )
    return {name: value.float() for name, value in tensors.items()}


def texts_digest(bank: Bank) -> str:
    """A digest of the bank's texts in order, since only the order ties them to their embeddings."""
    texts = [[entry.text for entry in getattr(bank, name)] for name in TextEmbeddings._fields]
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def read_atlas(bundle: Bundle) -> dict[str, Tensor] | None:
    """The tensors for an `Atlas`, or None if the model has none."""
    if not bundle.config.feature_side:
        return None
    tensors = read_tensors(bundle.folder / ATLAS)[0]
    if tensors.keys() != {*PROJECTION, *(FAMILIARITY if bundle.config.knows_familiarity else ())}:
        raise EvsegError(f"{bundle.folder / ATLAS}: does not fit config.json. {REMEDY}")
    return {name: value.float() for name, value in tensors.items()}


def load_encoder(config: ModelConfig) -> VisionEncoder:
    """The frozen vision encoder that a model was trained on, without its adapters."""
    checkpoint = Checkpoint.find(config.encoder.vision, config.encoder.revision)
    if checkpoint.sha256() != config.encoder.sha256:
        raise EvsegError(
            f"{checkpoint.folder}: is not the encoder that this model was trained on (the "
            f"checksums differ). Delete it and download {config.encoder.vision} again."
        )
    sizes = config.architecture
    return load_vision_encoder(checkpoint, config.window, sizes.encoder_blocks, sizes.encoder_zoom)


def load_network(bundle: Bundle, encoder: Any = None) -> Segmenter:
    """The frozen network, with its adapters merged into the encoder.

    An `encoder` that is passed in must have the adapters merged into it already.
    """
    tensors = read_weights(bundle)
    sizes = bundle.config.architecture
    text = TextEmbeddings(**tensors_under("text.", tensors))
    network = Segmenter(encoder or load_encoder(bundle.config), text, sizes)
    try:
        network.head.load_state_dict(tensors_under("head.", tensors))
        adapters = tensors_under("adapters.", tensors)
        if {min(value.shape) for value in adapters.values()} != {sizes.lora_rank} - {0}:
            raise ValueError("the adapters have another rank")
        if adapters and not encoder:
            network.encoder.merge_adapters(adapters, sizes.lora_alpha / sizes.lora_rank)
    except (KeyError, RuntimeError, ValueError) as error:
        raise EvsegError(
            f"{bundle.folder / WEIGHTS}: does not fit the architecture in config.json. {REMEDY}"
        ) from error
    return network.requires_grad_(False).eval()
