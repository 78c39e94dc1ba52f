"""The commands that take slides."""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from napari_evseg import api
from napari_evseg.commands.arguments import expand
from src_models.errors import EvsegError
from src_models.terminal import FAILED, PARTLY_READ, plain_failures, say

if TYPE_CHECKING:
    from src_models.predictor import Model


def view(
    path: Annotated[
        str | None, Argument(help="A slide or a result. By default, the sample.")
    ] = None,
) -> None:
    """Open napari with the panel docked."""
    with plain_failures():
        from napari_evseg.plugin.launch import launch

        launch(path)


def info(
    slide: Annotated[str, Argument(help="A slide's path or URL.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a slide's size, resolution and levels."""
    from napari_evseg.slides.opening import open_slide

    with plain_failures(), open_slide(slide) as opened:
        facts = opened.describe()
    if as_json:
        print(json.dumps(facts, indent=1))
        return
    levels = ", ".join(f"{level['width']} x {level['height']}" for level in facts["levels"])
    mpp = (
        f"{facts['mpp']:.4g} microns per pixel" if facts["mpp"] else "unknown; segment needs --mpp"
    )
    print(f"Size:       {facts['width']} x {facts['height']} pixels")
    print(f"Resolution: {mpp}\nLevels:     {levels}\nReader:     {facts['reader']}")


def segment(
    slides: Annotated[list[str], Argument(help="Slides, URLs, or patterns with *.")],
    out: Annotated[
        Path, Option(help="The result if it ends in .zarr, else a folder of results.")
    ] = Path(),
    model: Annotated[str, Option(help="starter, a bundle folder or a hub id.")] = "starter",
    mpp: Annotated[
        float | None, Option(help="The slide's microns per pixel at level 0. Overrides the file.")
    ] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The probability above which a pixel is tumor.")
    ] = None,
    region: Annotated[
        Path | None, Option(help="Only the shapes of a GeoJSON, ASAP or ImageScope file.")
    ] = None,
    detect_tissue: Annotated[
        bool, Option("--tissue-detection/--no-tissue-detection", help="Skip glass and ink.")
    ] = True,
    corrections: Annotated[
        Path | None, Option(help="Another result of the slide, whose corrections are taken over.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing result.")] = False,
    device: Annotated[
        str | None, Option(help="cpu, cuda, cuda:1 or mps. By default, the best.")
    ] = None,
) -> None:
    """Segment slides into OME-Zarr results. After a stop, the same command goes on."""
    from napari_evseg.engine.preparation import check_output
    from napari_evseg.results.library import path_by_name
    from napari_evseg.shapes.annotations import read_region
    from napari_evseg.slides.opening import open_slide

    paths = expand(slides)
    is_single = out.suffix.lower() == ".zarr"
    if is_single and len(paths) > 1:
        raise typer.BadParameter("several slides need a folder, not one result", param_hint="--out")

    @cache
    def loaded_model() -> "Model":
        with plain_failures():  # A bad model would fail every slide, so it ends the command.
            return api.load_model(model, device=device)

    finished, has_faults = 0, False
    with plain_failures():
        for path in paths:
            try:
                with open_slide(path, mpp=mpp) as slide:
                    slide.known_pixel_size()
                    target = out if is_single else path_by_name(out, slide)
                    check_output(target)
                    result = api.segment(
                        slide,
                        target,
                        region=read_region(region, slide.origin_level0) if region else None,
                        detect_tissue=detect_tissue,
                        corrections=corrections,
                        model=loaded_model(),
                        threshold=threshold,
                        overwrite=overwrite,
                        progress=True,
                    )
                print(f"{target}: {result.summary()}".replace("²", "2"))
                finished += 1
                has_faults |= result.unreadable_windows > 0
            except EvsegError as error:
                say(f"error: {error}")
                has_faults = True
    if has_faults:
        raise typer.Exit(PARTLY_READ if finished else FAILED)
