"""The commands that describe a slide or fetch files: `info`, `example` and `download`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_evseg.slides.example.mark import TITLE
from src_models.errors import EvsegError
from src_models.support.terminal import plain_failures

# `evseg info`.


def info(
    slide: Annotated[str, Argument(help="A slide's path or URL.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    series: Annotated[
        str | None, Option(help="In a file of several scans, the number or name of one.")
    ] = None,
) -> None:
    """Show a slide's size, resolution, levels and scenes."""
    from napari_evseg.slides.example.mark import TITLE
    from napari_evseg.slides.opening import open_slide

    with plain_failures(), open_slide(slide, series=series) as opened:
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
    for scene in opened.scenes:
        print(f"Scene {scene}")
    for note in [f"This is a {TITLE}."] * facts["example"] + facts["notes"]:
        print(f"Note:       {note}")


# `evseg example`.


def example(
    out: Annotated[Path, Option(help="The TIFF file to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace another file there.")] = False,
) -> None:
    """Write a slide to try things on: a drawn example, not real tissue."""
    from napari_evseg.slides.example.canvas import HEIGHT, MPP, WIDTH
    from napari_evseg.slides.example.drawing import write_example
    from src_models.support.outputs import Outputs

    path = out.expanduser()
    with plain_failures():
        if path.suffix.lower() not in (".tif", ".tiff") or path.is_dir():
            raise EvsegError(f"{out}: the example is a TIFF file. Give a name that ends in .tif.")
        with Outputs(overwrite).guarding(path):
            write_example(path)
    print(f"{out}: {TITLE}. {WIDTH} x {HEIGHT} pixels, at {MPP} microns per pixel.")


# `evseg download`.

SAMPLE = "sample"


def download(
    what: Annotated[
        str | None,
        Argument(
            help="starter, starter-2, starter-1, a bundle folder, a hub id or sample. "
            "By default starter and sample."
        ),
    ] = None,
) -> None:
    """Fetch a model's encoders or the sample, for machines that will be offline."""
    with plain_failures():
        if what != SAMPLE:
            _fetch_model(what or "starter")
        if what in (None, SAMPLE):
            from napari_evseg.slides.sample import FOLDER_VARIABLE, fetch_sample

            print(f"Sample: {fetch_sample()}")
            print(f"On an offline machine, set {FOLDER_VARIABLE} to a copy of its folder.")


def _fetch_model(name: str) -> None:
    from huggingface_hub import constants

    from src_models.evseg.bundle import open_bundle

    bundle = open_bundle(name)
    from src_models.evseg.encoders.checkpoint import Checkpoint
    from src_models.evseg.encoders.text import embed_texts
    from src_models.evseg.weights import load_network

    load_network(bundle)  # Checks the weights too.
    encoders = bundle.config.encoder
    Checkpoint.find(encoders.vision)  # Training a new model asks for it without a revision.
    embed_texts(encoders.pinned_text, ["tumor"])
    print(f"Model: {bundle.folder}\nEncoders: {encoders.vision} and {encoders.text}")
    print(f"On an offline machine, set HF_HUB_CACHE to a copy of {constants.HF_HUB_CACHE}.")
