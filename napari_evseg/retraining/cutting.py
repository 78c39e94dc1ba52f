"""Cutting the patches for a training run from lists of slides and from results."""

from collections.abc import Sequence
from pathlib import Path

from napari_evseg.patches.finding import means_slides
from napari_evseg.patches.folder import Layout, PatchTotals, write_patches
from napari_evseg.patches.sources import Choices
from src_models.bundles.bundle import STARTER, open_bundle, work_folder
from src_models.support.progress import Steps

_MARGIN = 32  # So that a window can be cut from a patch in many ways.


def patch_folders(
    data: Sequence[Path], out: Path, parent: str | Path | None, slides: Sequence[str] = ()
) -> Steps[tuple[list[Path], PatchTotals | None]]:
    """Replace the lists, cohorts and results in `data` by one patch folder beside the model `out`.

    `slides` says where the results' slides are, if they have moved.
    """
    sources = [path for path in data if means_slides(path)]
    if not sources:
        return list(data), None
    config, folder = open_bundle(parent or STARTER).config, work_folder(out) / "patches"
    layout = Layout(config.mpp, config.window + _MARGIN, model=parent or STARTER)
    totals = yield from write_patches(
        list(map(str, sources)), folder, Choices(slides=slides), layout, overwrite=True
    )
    return [*(path for path in data if path not in sources), folder], totals
