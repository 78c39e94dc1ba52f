"""The safetensors files of a bundle, each with a checksum."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from src_models.bundles.bundle import REMEDY
from src_models.errors import EvsegError, cause_of
from src_models.support.stored import replacing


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
