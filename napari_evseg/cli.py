"""The `evseg` command."""

import glob
import json
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from napari_evseg import api
from src_models.errors import EvsegError
from src_models.terminal import FAILED, PARTLY_READ, new_app, plain_failures, say

if TYPE_CHECKING:
    from src_models.predictor import Model

app = new_app("Segment tumor in whole-slide H&E images. For research, not for diagnosis.")


@app.command()
def view(
    path: Annotated[
        Path | None, Argument(help="A slide or a result. By default, the sample.")
    ] = None,
) -> None:
    """Open napari with the panel docked."""
    with plain_failures():
        from napari_evseg.plugin.launch import launch

        launch(path)


@app.command()
def info(
    slide: Annotated[Path, Argument(help="A slide.")],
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


@app.command()
def segment(
    slides: Annotated[list[str], Argument(help="Slides, or patterns with *.")],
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
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing result.")] = False,
    device: Annotated[
        str | None, Option(help="cpu, cuda, cuda:1 or mps. By default, the best.")
    ] = None,
) -> None:
    """Segment slides into OME-Zarr results. After a stop, the same command goes on."""
    from napari_evseg.engine.preparation import check_output
    from napari_evseg.results.library import path_by_name
    from napari_evseg.slides.opening import open_slide

    paths = list(dict.fromkeys(path for argument in slides for path in _expand(argument)))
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


@app.command()
def evidence(
    result: Annotated[Path, Argument(help="A result.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    at: Annotated[
        str | None, Option(metavar="X,Y", help="Only the region at this level-0 pixel.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, help="Statements of each kind. By default 3, or all in JSON.")
    ] = None,
) -> None:
    """List a result's regions, with the statements that each matches."""
    from napari_evseg.evidence import listing, wording
    from napari_evseg.results.result import open_result

    point = None if at is None else _parse_point(at)
    with plain_failures():
        opened = open_result(result)
        if point:
            opened.check_segmented_at(*point)
        regions = opened.regions()
        chosen = regions if point is None else list(filter(None, [regions.at(*point)]))
        grounded = opened.store.provenance.model.grounded
        is_whole = opened.finished and not opened.unreadable_windows
        facts = {"grounded": grounded, "complete": is_whole}
        say(f"{result}: {opened.summary()} {wording.caveat(grounded=grounded)}".replace("²", "2"))
    if point and not chosen:
        say(f"There is no tumor region at {at}.")
    if as_json:
        sys.stdout.writelines(listing.as_json(chosen, top, facts))
    else:
        sys.stdout.writelines(listing.as_text(chosen, top or 3))


def _parse_point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter("give two numbers, as in 1200,3400", param_hint="--at") from None
    return x, y


def _expand(argument: str) -> list[Path]:
    """Windows shells leave `*` to us. Brackets are common in slide names, and stay literal."""
    if Path(argument).exists() or "*" not in argument:
        return [Path(argument)]
    pattern = "*".join(glob.escape(part) for part in argument.split("*"))
    return [Path(match) for match in sorted(glob.glob(pattern))] or [Path(argument)]


def _forward(name: str, summary: str) -> None:
    """`training` defines these commands, and is imported only when one is called."""
    passing = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(name, help=summary, context_settings=passing, add_help_option=False)
    def command(context: typer.Context) -> None:
        with plain_failures():
            commands = api.import_training("cli").app
        commands([name, *context.args], prog_name="evseg")


_forward("train", "Train a model on labelled patches.")
_forward("evaluate", "Score a model on labelled patches.")
_forward("bank", "Make contact sheets, build an evidence bank, or show one.")
_forward("recipe", "Print a training recipe, to copy and edit.")
