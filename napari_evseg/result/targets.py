"""The one rule for a path at which a user asks for an export or a table.

A result, an input and a folder that is no export are never replaced. Anything else is replaced if
it is an unchanged export, or if the user says to overwrite it, which `Outputs` decides.
"""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import zarr

from napari_evseg.result.library import is_result
from src_models.errors import EvsegError, writing
from src_models.support.outputs import Outputs

STAMP_KEY = "evseg_export"
"""The key under which an export holds its metadata."""


def is_export(path: Path) -> bool:
    """Whether a folder is a zarr export of ours, perhaps with a user's changes."""
    try:
        return STAMP_KEY in zarr.open_group(path, mode="r").attrs
    except (OSError, ValueError):
        return False


def check_target(
    out: Path, outputs: Outputs, inputs: Mapping[Path, str], *, is_folder: bool = False
) -> None:
    """Refuse a path that may not or cannot be written. Call it before any slow work.

    `inputs` are the files that the work reads, each with what a message calls it. `is_folder` says
    that a folder is to be written.
    """

    def refusal(cause: str) -> EvsegError:
        return EvsegError(f"{out}: {cause}, so it is never replaced. Choose another path (--out).")

    with writing(out):
        if any(map(is_result, (out, *out.resolve().parents))):
            raise EvsegError(f"{out}: is a result, or lies in one. Choose another path (--out).")
        for path, name in inputs.items():
            if os.path.exists(path) and out.exists() and out.samefile(path):
                raise refusal(f"is {name}")
        # Any other folder may hold slides and results, whose loss no one flag should stand for.
        if out.is_dir() and not (is_folder and (is_export(out) or not any(out.iterdir()))):
            raise refusal("is a folder and not an export")
        outputs.check(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
