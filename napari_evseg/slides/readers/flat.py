"""JPEG and PNG. They cannot be read in parts, so the first read decodes them whole."""

import hashlib
import io
import struct
import threading
import zlib
from concurrent.futures import Future
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from napari_evseg.slides.location import Location
from napari_evseg.slides.readers.pixels import as_rgb, bits_in_use, depth_notes, valid_orientation
from napari_evseg.slides.readers.reader import Reader, bytes_to_decode, check_size
from src_models.windows import Box, Pixels, to_rgb

# Opened by class, since Image.open applies a pixel limit that ordinary slides exceed.
FORMATS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\xff\xd8": JpegImageFile,
    b"\x89P": PngImageFile,
}
_JPEG_TAGS = (*range(0xE0, 0xF0), 0xFE)
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, b"\xff\xd9"
_PNG_PICTURE = b"IHDR", b"PLTE", b"tRNS", b"IDAT"
_ALWAYS_FITTING_BYTES = 2**29
_PNG_DEPTH_AT, _PNG_DEEP_COLOUR = 24, (b"\x10\x02", b"\x10\x06")


class FlatReader(Reader):
    """Reads a JPEG or a PNG as a slide of one level."""

    name = "pillow"

    def __init__(self, path: Location, format_: type[ImageFile.ImageFile]) -> None:
        self._path, self._format, self.files = path, format_, [path]
        self._decoded: Future[Image.Image] = Future()
        self._decoding = threading.Lock()
        self.is_exact, self._is_deep, self._bits = format_ is PngImageFile, False, 16
        with path.open("rb") as file, format_(file) as image:
            self.shapes = self.tile_shapes = [(image.height, image.width)]
            check_size(self.shapes, self.tile_shapes)
            x, y = image.info.get("dpi", (0, 0))
            self.stated_sizes = [(25400 / y, 25400 / x)] if x and y else []
            with suppress(SyntaxError, ValueError, OSError, struct.error):  # As photo viewers do.
                # PNG's own method would decode the picture.
                tags = Image.Image.getexif(image)
                self.orientation = valid_orientation(tags.get(ExifTags.Base.Orientation))
            if self.is_exact:
                file.seek(_PNG_DEPTH_AT)
                self._is_deep = file.read(2) in _PNG_DEEP_COLOUR
            # Both find a cut-off file at a fraction of the cost of decoding it.
            self.digest = _png_digest(file) if self.is_exact else _jpeg_digest(file)
        self.bounds = Box(0, 0, *self.shapes[0])

    def read(self, level: int, box: Box) -> Pixels:
        return np.asarray(to_rgb(self._image().crop((box.left, box.top, box.right, box.bottom))))

    def notes(self) -> list[str]:
        if self._is_deep:
            with suppress(Exception):  # A bad picture is reported where it is needed.
                self._image()
        return depth_notes(self._bits, 16)

    def first_misreading(self) -> str:
        return "it was read too dark" if self.notes() else ""

    def release(self) -> None:
        self._decoded = Future()

    def close(self) -> None:
        self.release()

    def _image(self) -> Image.Image:
        """Return the picture, decoded once. A failure is kept too, or each tile would try again."""
        decoded = self._decoded
        with self._decoding:
            if not decoded.done():
                try:
                    with self._path.open("rb") as file:
                        decoded.set_result(self._decode(file))
                except Exception as error:
                    decoded.set_exception(error)
        return decoded.result()

    def _decode(self, file: IO[bytes]) -> Image.Image:
        if (needed := bytes_to_decode(self.shapes[0])) > _ALWAYS_FITTING_BYTES:
            from distributed.system import memory_limit

            if needed > memory_limit():  # In a job or a container, trying would get us killed.
                raise MemoryError
        if self._is_deep:  # Pillow keeps only the high byte of each colour.
            import imagecodecs

            values = imagecodecs.png_decode(file.read())
            self._bits = bits_in_use(lambda box: values[box.slices], self.shapes[0], 16)
            return Image.fromarray(as_rgb(values, self._bits))
        image = self._format(file)
        image.load()
        return image


def _jpeg_digest(file: IO[bytes]) -> bytes:
    """Hash a JPEG's tables and scan, without its tags. Raise if it is cut off."""
    file.seek(0)
    data = file.read()
    with JpegImageFile(io.BytesIO(data)) as image:
        image.draft(None, (1, 1))
        image.load()
    tables, at = [], 2
    while data[(at := data.index(0xFF, at)) + 1] != _START_OF_SCAN:
        is_filler = data[at + 1] in (0, 0xFF)
        end = at + (1 if is_filler else 2 + int.from_bytes(data[at + 2 : at + 4]))
        if not is_filler and data[at + 1] not in _JPEG_TAGS:
            tables.append(data[at:end])
        at = end
    digest = hashlib.sha256(b"".join(sorted(tables)))
    digest.update(memoryview(data)[at : data.find(_END_OF_IMAGE, at)])
    return digest.digest()


def _png_digest(file: IO[bytes]) -> bytes:
    """Hash the chunks of a PNG that make its picture. Raise if it is cut off or damaged."""
    file.seek(8)
    digest = hashlib.sha256()
    while len(head := file.read(8)) == 8:
        size, kind = int.from_bytes(head[:4]), head[4:]
        if kind == b"IEND":
            return digest.digest()
        data, checksum = file.read(size), file.read(4)
        if kind in _PNG_PICTURE and len(checksum) == 4:
            if zlib.crc32(data, zlib.crc32(kind)) != int.from_bytes(checksum):
                raise ValueError("it is damaged: its checksum is wrong")
            digest.update(data)
    raise ValueError("it is cut off")
