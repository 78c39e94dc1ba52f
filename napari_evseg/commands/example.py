"""`evseg example`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_evseg.example.mark import TITLE
from src_models.errors import EvsegError
from src_models.support.terminal import plain_failures


def example(
    out: Annotated[Path, Option(help="The TIFF file to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace another file there.")] = False,
) -> None:
    """Write a slide to try things on: a drawn example, not real tissue."""
    from napari_evseg.example.canvas import HEIGHT, MPP, WIDTH
    from napari_evseg.example.writing import write_example
    from src_models.support.outputs import Outputs

    path = out.expanduser()
    with plain_failures():
        if path.suffix.lower() not in (".tif", ".tiff") or path.is_dir():
            raise EvsegError(f"{out}: the example is a TIFF file. Give a name that ends in .tif.")
        with Outputs(overwrite).guarding(path):
            write_example(path)
    print(f"{out}: {TITLE}. {WIDTH} x {HEIGHT} pixels, at {MPP} microns per pixel.")
