"""The drawn example, as a picture and as a calibrated TIFF."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFont

from napari_evseg.slides.example import tissues
from napari_evseg.slides.example.canvas import HEIGHT, MPP, WIDTH, Canvas, resized
from napari_evseg.slides.example.mark import DESCRIPTION, TITLE, is_example
from napari_evseg.slides.location import cache_folder
from src_models.errors import writing
from src_models.support.stored import replacing

# For red, green and blue: the glass, and the optical density of one unit of each dye.
_GLASS = 243, 241, 244
_HAEMATOXYLIN = 0.92, 1.22, 0.5
_EOSIN = 0.08, 0.92, 0.36
_PEN = 70, 150, 140  # No mixture of the dyes is green, so the writing counts as ink.
_DOWNSAMPLES = 1, 2, 4, 8
_CACHE_FOLDER = "example-1"
"""Count it up when the drawing changes, or users keep seeing the old one."""


def draw_example() -> Image.Image:
    """Draw a carcinoma in fibrous and fatty tissue, on glass. It is the same each time."""
    canvas = Canvas()
    plan = tissues.lay_out(canvas)
    tissues.draw_stroma(canvas, plan)
    tissues.draw_tumor(canvas, plan)
    tissues.draw_lymphocytes(canvas, plan)
    tissues.draw_vessels(canvas, plan)
    tissues.draw_fat(canvas, plan)
    thickness = np.clip(resized(plan.section + 3 * canvas.noise(14)) / 1.5, 0, 1)
    thickness *= resized(1 + 0.05 * canvas.noise(420))
    haematoxylin, eosin = (np.maximum(dye, 0) for dye in (canvas.haematoxylin, canvas.eosin))
    camera = 0.008 * canvas.grain(0.9)
    bands = []
    for glass, first, second in zip(_GLASS, _HAEMATOXYLIN, _EOSIN, strict=True):
        density = (first * haematoxylin + second * eosin) * thickness + camera
        bands.append(Image.fromarray(np.minimum(glass * np.exp(-density), 255).astype(np.uint8)))
    picture = Image.merge("RGB", bands)
    font = ImageFont.load_default(90)
    ImageDraw.Draw(picture).text((WIDTH / 2, HEIGHT - 90), TITLE, _PEN, font, anchor="mm")
    return picture


def write_example(path: Path) -> Path:
    """Draw the example, and save it as a calibrated, pyramidal TIFF."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file, tifffile.TiffWriter(file) as tiff:
            picture = draw_example()
            for downsample in _DOWNSAMPLES:
                tiff.write(
                    np.asarray(picture.reduce(downsample)),
                    photometric="rgb",
                    tile=(256, 256),
                    compression="jpeg",
                    compressionargs={"level": 90},
                    subfiletype=int(downsample > 1),
                    resolution=(1e4 / MPP / downsample,) * 2,
                    resolutionunit="CENTIMETER",
                    description=DESCRIPTION,
                    metadata=None,
                )
    return path


def cached_example() -> Path:
    """Return the example's file in the user's cache folder. It is drawn the first time."""
    path = cache_folder() / _CACHE_FOLDER / f"{TITLE}.tif"
    return path if is_example(path) else write_example(path)
