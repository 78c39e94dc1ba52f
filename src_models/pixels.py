"""The one way in which pictures become model input, for slides and patches alike."""

from PIL import Image

RESAMPLING = Image.Resampling.BILINEAR
WHITE = (255, 255, 255)


def to_rgb(image: Image.Image, background: tuple[int, int, int] = WHITE) -> Image.Image:
    """Convert any picture to 8-bit RGB, with `background` where it is transparent.

    Merely dropping the alpha channel would leave black, which looks like dense tissue.
    """
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    if image.getchannel("A").getextrema() == (255, 255):
        return image.convert("RGB")
    canvas = Image.new("RGB", image.size, background)
    canvas.paste(image, mask=image)
    return canvas
