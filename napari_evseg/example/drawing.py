"""The drawn example's picture: its tissues, seen as light through the two dyes."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_evseg.example import tissues
from napari_evseg.example.canvas import HEIGHT, WIDTH, Canvas, resized
from napari_evseg.example.mark import TITLE
from napari_evseg.example.plan import lay_out

# For red, green and blue: the glass, and the optical density of one unit of each dye.
_GLASS = 243, 241, 244
_HAEMATOXYLIN = 0.92, 1.22, 0.5
_EOSIN = 0.08, 0.92, 0.36
_PEN = 70, 150, 140  # No mixture of the dyes is green, so the writing counts as ink.


def draw_example() -> Image.Image:
    """The same picture each time: a carcinoma in fibrous and fatty tissue, on glass."""
    canvas = Canvas()
    plan = lay_out(canvas)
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
