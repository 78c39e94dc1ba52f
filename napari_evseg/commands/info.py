"""`evseg info`."""

import json
from typing import Annotated

from typer import Argument, Option

from src_models.support.terminal import plain_failures


def info(
    slide: Annotated[str, Argument(help="A slide's path or URL.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    series: Annotated[
        str | None, Option(help="In a file of several scans, the number or name of one.")
    ] = None,
) -> None:
    """Show a slide's size, resolution, levels and scenes."""
    from napari_evseg.example.mark import TITLE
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
