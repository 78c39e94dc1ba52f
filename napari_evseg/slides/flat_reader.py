"""JPEG and PNG. They cannot be read in parts, so the first read decodes them whole."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from napari_evseg.slides.reader import Once, PixelSize, check_flat_size
from src_models.pixels import to_rgb
from src_models.windows import Box, Pixels

# Opened by class, since Image.open applies a pixel limit that ordinary slides exceed.
FORMATS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\xff\xd8": JpegImageFile,
    b"\x89P": PngImageFile,
}


class FlatReader:
    name = "pillow"

    def __init__(self, path: Path, format_: type[ImageFile.ImageFile]) -> None:
        self._path, self._format = path, format_
        self._image = Once(self._decode)
        with format_(path) as image:
            check_flat_size(image.height, image.width)
            self.shapes = [(image.height, image.width)]
            x, y = image.info.get("dpi", (0, 0))
            self.stated_sizes: list[PixelSize] = [(25400 / y, 25400 / x)] if x and y else []
            # Both find a cut-off file at a fraction of the cost of decoding it.
            if image.draft(None, (1, 1)):
                image.load()
            else:
                image.verify()
        self.bounds = Box(0, 0, *self.shapes[0])

    def read(self, level: int, box: Box) -> Pixels:
        return np.asarray(to_rgb(self._image().crop((box.left, box.top, box.right, box.bottom))))

    def close(self) -> None:
        self._image = Once(self._decode)

    def _decode(self) -> Image.Image:
        with self._format(self._path) as image:
            image.load()
            return image
