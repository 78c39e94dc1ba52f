"""JPEG and PNG. They cannot be read in parts, so the first read decodes them whole."""

import threading
from concurrent.futures import Future

import numpy as np
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from napari_evseg.slides.location import Location
from napari_evseg.slides.reader import PixelSize, check_size
from src_models.pixels import to_rgb
from src_models.windows import Box, Pixels

# Opened by class, since Image.open applies a pixel limit that ordinary slides exceed.
FORMATS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\xff\xd8": JpegImageFile,
    b"\x89P": PngImageFile,
}


class FlatReader:
    name = "pillow"

    def __init__(self, path: Location, format_: type[ImageFile.ImageFile]) -> None:
        self._path, self._format = path, format_
        self._decoded: Future[Image.Image] = Future()
        self._decoding = threading.Lock()
        with path.open("rb") as file, format_(file) as image:
            self.shapes = self.tile_shapes = [(image.height, image.width)]
            check_size(self.shapes, self.tile_shapes)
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
        self._decoded = Future()

    def _image(self) -> Image.Image:
        """A failure is kept too, or each tile would try the image again."""
        decoded = self._decoded
        with self._decoding:
            if not decoded.done():
                try:
                    with self._path.open("rb") as file:
                        image = self._format(file)
                        image.load()
                    decoded.set_result(image)
                except Exception as error:
                    decoded.set_exception(error)
        return decoded.result()
