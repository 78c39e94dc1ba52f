"""An encoder's files: finding them, telling their layout, and loading them strictly.

Importing this needs no torch.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from src_models.errors import EvsegError, cause_of
from src_models.support.downloads import NotDownloaded, no_downloads
from src_models.support.hub import fetch

if TYPE_CHECKING:
    from torch import Tensor, nn

Statistics = tuple[list[float], list[float]]
"""The mean and the standard deviation of red, green and blue, each from 0 to 1."""
IMAGENET: Statistics = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
CLIP: Statistics = ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711])
_SMALL_FILES = ["*.json", "*.txt"]


@dataclass(frozen=True)
class Checkpoint:
    """The folder of a pretrained encoder. `source` is its hub id or its absolute path."""

    source: str
    folder: Path

    @classmethod
    def find(cls, source: str, revision: str | None = None) -> Checkpoint:
        """Find an encoder by its folder or its hub id, and download it if need be."""
        attempts = [[*_SMALL_FILES, "model*.safetensors"], [*_SMALL_FILES, "pytorch_model.bin"]]
        folder = fetch(source, attempts, lambda found: bool(_weight_files(found)), revision)
        if not _weight_files(folder):
            raise EvsegError(
                f"{source}: holds no model.safetensors or pytorch_model.bin. "
                "Give the encoder's own folder, or its Hugging Face id."
            )
        return cls(str(folder.resolve()) if Path(source).is_dir() else source, folder)

    @classmethod
    def is_at_hand(cls, source: str) -> bool:
        """Whether `find` needs no download."""
        try:
            with no_downloads():
                return bool(cls.find(source))
        except NotDownloaded:
            return False

    @property
    def weight_files(self) -> list[Path]:
        return _weight_files(self.folder)

    @property
    def statistics(self) -> Statistics:
        """How its pixels are normalised: as its files state, or else as is usual for its layout."""
        if "architecture" in (config := self.json("config.json")):  # It is timm's.
            stated = config.get("pretrained_cfg", config)
            return stated.get("mean", IMAGENET[0]), stated.get("std", IMAGENET[1])
        if self.layout in ("conch", "keep"):
            return CLIP if self.layout == "conch" else IMAGENET
        mean, std = CLIP if self.layout.startswith("clip") else IMAGENET
        stated = self.json("preprocessor_config.json")
        return stated.get("image_mean", mean), stated.get("image_std", std)

    @property
    def revision(self) -> str | None:
        """The hub commit, which names the cache's folder."""
        return None if Path(self.source).is_dir() else self.folder.name

    @property
    def layout(self) -> str:
        """How the weights are arranged: `conch`, `keep`, or a model type of transformers."""
        config = self.json("config.json")
        if "model_type" not in config and "text_config" not in config:
            return "conch"
        return str(config.get("model_type", "keep")).lower()

    def json(self, name: str) -> dict[str, Any]:
        """The content of one of the folder's JSON files, which is empty if it is missing."""
        path = self.folder / name
        with self.loading():
            return json.loads(path.read_bytes()) if path.exists() else {}

    def sha256(self) -> str:
        """One digest of all its weights, by which a bundle knows the encoder that it needs."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """The tensors whose names start with `prefix`, by the rest of their names."""
        import torch
        from safetensors.torch import load_file

        state: dict[str, Tensor] = {}
        for path in self.weight_files:
            if path.suffix == ".safetensors":
                state |= load_file(path)
            else:
                loaded = torch.load(path, map_location="cpu", weights_only=True)
                state |= loaded.get("state_dict", loaded)
        return tensors_under(prefix, {key.removeprefix("module."): state[key] for key in state})

    def pretrained(self, model_class: Any, **options: Any) -> Any:
        """Load the weights into a model class of transformers. A missing tensor is an error."""
        import torch
        from transformers.utils import logging

        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        verbosity = logging.get_verbosity()
        logging.set_verbosity(logging.ERROR)  # Unused towers and heads are expected.
        try:
            model, report = model_class.from_pretrained(
                self.folder, output_loading_info=True, dtype=torch.float32, **options
            )
        finally:
            logging.set_verbosity(verbosity)
        if report["missing_keys"]:
            raise KeyError(min(report["missing_keys"]))
        return model

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn any failure inside into an error that names this folder."""
        try:
            yield
        except EvsegError:
            raise
        except Exception as error:  # Each file format's parser has error types of its own.
            cause = f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)
            raise EvsegError(
                f"{self.folder}: cannot be loaded as an encoder ({cause}). "
                "Delete it and download it again, or choose another encoder."
            ) from error


def tensors_under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, by the rest of their names."""
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def fill_module(module: nn.Module, state: Mapping[str, Tensor], prefix: str) -> None:
    """Load each parameter of `module` from the tensor of its name under `prefix`."""
    module.load_state_dict({name: state[f"{prefix}.{name}"] for name in module.state_dict()})


def _weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors")) or list(folder.glob("pytorch_model.bin"))
