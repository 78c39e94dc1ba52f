"""An encoder's built 8-bit graph, kept on disk so that a later start needs no transformers."""

import hashlib
from contextlib import suppress
from pathlib import Path

import platformdirs
from torch import Tensor

from src_models.errors import EvsegError
from src_models.evseg.weights import read_tensors, write_tensors

MOST_GRAPHS = 6
_VERSION = 1  # Raise it when the graph is built differently.


def graph_path(*deciding: object) -> Path:
    """Where a graph is cached. `deciding` is everything that the graph depends on."""
    name = hashlib.sha256(repr((_VERSION, deciding)).encode()).hexdigest()[:24]
    folder = platformdirs.user_cache_path("napari-evseg", appauthor=False) / "graphs"
    return folder / f"{name}.safetensors"


def read_graph(path: Path) -> dict[str, Tensor] | None:
    """The cached tensors, or None if they are missing or damaged and must be built again."""
    try:
        return read_tensors(path)[0]
    except EvsegError:
        return None


def keep_graph(path: Path, tensors: dict[str, Tensor]) -> None:
    """Cache a graph and delete the oldest ones. A failure only costs time, so it is ignored."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensors(tensors, path)
        by_age = sorted(path.parent.glob("*.safetensors"), key=lambda one: one.stat().st_mtime)
        for old in by_age[:-MOST_GRAPHS]:
            old.unlink()
