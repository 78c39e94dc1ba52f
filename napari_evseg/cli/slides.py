"""The commands that describe a slide or fetch files: `info`, `example` and `download`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_evseg.cli.printing import print_remark
from napari_evseg.slides.example.mark import TITLE
from src_models.errors import EvsegError
from src_models.support.terminal import TumorClass, plain_failures

SAMPLE = "sample"


def info(
    slide: Annotated[str, Argument(help="A slide's path or URL.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    series: Annotated[
        str | None, Option(help="In a file of several scans, the number or name of one.")
    ] = None,
) -> None:
    """Show a slide's size, resolution, levels and scenes."""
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
    if facts["example"]:
        print(f"Note:       This is a {TITLE}.")
    for note in facts["notes"]:
        print(f"Note:       {note}")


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


def download(
    what: Annotated[
        str | None,
        Argument(help="A model, as --model takes it, or sample. By default starter and sample."),
    ] = None,
    tumor_class: TumorClass = None,
    features: Annotated[
        str | None, Option(metavar="ENCODER", help="Also fetch this encoder, for --features.")
    ] = None,
) -> None:
    """Fetch a model's files or the sample, for machines that will be offline. No code is run."""
    with plain_failures():
        if what != SAMPLE or features:
            _fetch_model(what if what and what != SAMPLE else "starter", tumor_class, features)
        if what == SAMPLE or not (what or features):
            from napari_evseg.slides.sample import FOLDER_VARIABLE, fetch_sample

            print(f"Sample: {fetch_sample()}")
            print(f"On an offline machine, set {FOLDER_VARIABLE} to a copy of its folder.")


def _fetch_model(name: str, tumor_class: list[str] | None, features: str | None) -> None:
    from huggingface_hub import constants

    from napari_evseg.cohort.settings import cost_note
    from napari_evseg.slides.location import cache_folder
    from src_models.adapters.bioimageio_files import ZOO
    from src_models.interface import request_model

    request = request_model(name, tumor_class=tumor_class, features=features)
    if cost := cost_note(request):
        print_remark(f"note: {cost}")
    spec = request.describe()
    if spec.queries:
        _fetch_encoders(spec.source.location)
    else:
        print(f"Model: {spec.source.location}\nClasses: {', '.join(spec.classes)}")
    if features:
        print(f"Features: {spec.source.features}")
    if name.startswith(ZOO):
        package = cache_folder() / "bioimageio" / name.removeprefix(ZOO)
        print(f"On an offline machine, give --model a copy of {package}.")
    if features or spec.queries or not (name.startswith(ZOO) or Path(name).exists()):
        print(f"On an offline machine, set HF_HUB_CACHE to a copy of {constants.HF_HUB_CACHE}.")


def _fetch_encoders(location: str) -> None:
    """Fetch the image and text encoders that a model of ours is built on."""
    from src_models.evseg.bundle import open_bundle
    from src_models.evseg.encoders.checkpoint import Checkpoint
    from src_models.evseg.encoders.text import embed_texts
    from src_models.evseg.weights import load_network

    bundle = open_bundle(location)
    load_network(bundle)  # Checks the weights too.
    encoders = bundle.config.encoder
    Checkpoint.find(encoders.vision)  # Training a new model asks for it without a revision.
    embed_texts(encoders.pinned_text, ["tumor"])
    print(f"Model: {bundle.folder}\nEncoders: {encoders.vision} and {encoders.text}")
