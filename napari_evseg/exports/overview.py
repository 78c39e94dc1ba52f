"""A picture of a slide with its mask, for the figure, the sheet, the page and the thumbnail."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from napari_evseg.exports.contents import ExportContents
from napari_evseg.measurements.colours import kept_apart
from napari_evseg.measurements.shapes import other_classes
from napari_evseg.result import pyramids
from napari_evseg.result.records.classes import TUMOR_CLASS, Colour
from napari_evseg.result.result import Result
from napari_evseg.result.views import HATCH_RGB, hatched
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.survey import CELL_MICRONS
from napari_evseg.slides.tissue import TISSUE
from src_models.windows import Box, Pixels

_TISSUE_GREY, _PENDING_RGB, _PENDING_OPACITY = 205, (80, 80, 80), 0.75
_READ_SIDE = 1024


class Layer(NamedTuple):
    """One colour that is laid over some pixels of an overview."""

    name: str
    rgb: Colour
    opacity: float
    where: NDArray[np.bool_]

    def draw_on(self, image: Image.Image) -> None:
        """Tint an image of the same area, which may have another size."""
        alpha = Image.fromarray(self.where * np.uint8(round(255 * self.opacity)))
        image.paste(self.rgb, mask=alpha.resize(image.size, Image.Resampling.BOX))


def painted(picture: Pixels, layers: Iterable[Layer]) -> Pixels:
    """Return a copy of a picture with layers on it. The last one lies on top."""
    image = Image.fromarray(picture)
    for layer in layers:
        layer.draw_on(image)
    return np.array(image)


@dataclass(frozen=True)
class Overview:
    """A box of one level of a result's grid. Its pixels are square, whatever the slide's are."""

    result: Result
    box: Box
    level: int
    contents: ExportContents | None = None
    """The export whose mask is shown. With None, the stored mask is."""

    @classmethod
    def of(cls, shown: Result | ExportContents, side: int, part: Box | None = None) -> Self:
        """Choose the finest level at which `part` fits into `side` pixels, or else the coarsest.

        `part` is in the mask's finest pixels. By default it is the whole slide.
        """
        result, contents = (shown, None) if isinstance(shown, Result) else (shown.result, shown)
        part = result.grid.image if part is None else part
        level = min(max(0, (max(part.shape) - 1) // side).bit_length(), len(result.shapes) - 1)
        box = part.coarsened(2**level) & Box(0, 0, *result.shapes[level])
        return cls(result, box, level, contents)

    @property
    def mpp(self) -> float:
        return self.result.frame.at_level(self.level).mpp

    def picture(self, slide: Slide | None) -> Pixels:
        """Read the slide's pixels. Without a slide, draw its tissue in grey."""
        if slide:
            return picture_in(ResampledSlide(slide, self.mpp), self.box)
        is_tissue = self.result.tissue.kinds(self.box, self.level) == TISSUE
        return np.dstack([np.where(is_tissue, np.uint8(_TISSUE_GREY), np.uint8(255))] * 3)

    def tumor(self, opacity: float = pyramids.TUMOR_OPACITY, only: int | None = None) -> Layer:
        """Return the layer of the tumor, or of the export's region whose index is `only`."""
        if self.contents:
            where = self._sampled(partial(self.contents.chunk, only=only))
        else:
            where = self.result.read(pyramids.TUMOR, self.box, self.level)
        return Layer(TUMOR_CLASS.name, TUMOR_CLASS.rgb, opacity, where > 0)

    def class_colours(self, taken: Iterable[Colour]) -> dict[str, Colour]:
        """Colour the classes besides Tumor, unlike this picture's other layers and the `taken`."""
        layers = (layer for layer in (*self.gaps(), *self.unfamiliar()) if layer.where.any())
        kinds = other_classes(self.contents.mask) if self.contents else ()
        taken = TUMOR_CLASS.rgb, *taken, *(layer.rgb for layer in layers)
        return kept_apart({kind.name: kind.rgb for kind in kinds}, taken)

    def classes(self, colours: Mapping[str, Colour]) -> Iterator[Layer]:
        """Yield a layer for each of the export's tissue classes that is given a colour."""
        if self.contents and colours:
            codes = self._sampled(self.contents.class_chunk)
            for kind in self.contents.mask.legend:
                if rgb := colours.get(kind.name):
                    yield Layer(kind.name, rgb, pyramids.TUMOR_OPACITY, codes == kind.code)

    def gaps(self) -> list[Layer]:
        """Return the layers of what has no answer. Without them, it would look free of tumor."""
        coverage = self.result.read(pyramids.COVERAGE, self.box, self.level)
        is_pending = coverage == pyramids.NOT_LOOKED_AT
        return [
            Layer("Not segmented", _PENDING_RGB, _PENDING_OPACITY, is_pending),
            Layer("Unreadable", pyramids.UNREADABLE_RGB, 1, coverage == pyramids.UNREADABLE),
        ]

    def unfamiliar(self) -> list[Layer]:
        """Return the layer that hatches unfamiliar tissue, or no layer if there is none."""
        if not (scores := self.result.unfamiliarity) or not scores.unfamiliar.any():
            return []
        stripes = hatched(scores.unfamiliar, self.box, self.mpp)
        return [Layer("Unfamiliar to the model (hatched)", HATCH_RGB, 1, stripes)]

    def place(self, points_level0: ArrayLike) -> NDArray[np.float64]:
        """Convert x and y on the slide, (..., 2), to x and y in this overview's pixels."""
        in_mask = self.result.frame.at_level(self.level).to_mask(points_level0)
        return (in_mask - (self.box.top, self.box.left))[..., ::-1]

    def rings(self, shape: shapely.Geometry) -> list[NDArray[np.float64]]:
        """Convert an area's rings, or lines, on the slide to x and y in this overview."""
        parts = shapely.get_parts(shape)
        lines = shapely.get_rings(parts) if shape.area else parts[~shapely.is_empty(parts)]
        return [self.place(shapely.get_coordinates(line)) for line in lines]

    def _sampled(self, read_chunk: Callable[[int, int], NDArray[Any]]) -> Pixels:
        """Take every so many pixels of the finest level, since an export has no coarser ones."""
        step, values = 2**self.level, np.zeros(self.box.shape, np.uint8)
        side = pyramids.CHUNK // step
        for part in self.box.cut(side, side):
            cell = part.top // side, part.left // side
            coarse = read_chunk(*cell)[::step, ::step]
            values[part.within(self.box)] = coarse[part.within(Box.cell(*cell).scaled(side))]
        return values


def around_tissue(result: Result, shape: shapely.Geometry, margin_um: float) -> Box:
    """Return the box of mask pixels that holds all tissue, and a shape in level-0 pixels."""
    frame, is_tissue = result.frame, result.tissue.cells == TISSUE
    if not is_tissue.any():
        return result.grid.image
    cells = pyramids.box_holding(np.flatnonzero(is_tissue.any(1)), np.flatnonzero(is_tissue.any(0)))
    box = cells.divided(frame.mpp / CELL_MICRONS, frame.mpp / CELL_MICRONS)
    if not shape.is_empty:
        box |= frame.box_of(shape.bounds)
    return box.grown(round(margin_um / frame.mpp)) & result.grid.image


def picture_in(image: ResampledSlide, box: Box) -> Pixels:
    """Read the slide's pixels in a box. They are white where the box overhangs the slide."""
    pixels = np.full((*box.shape, 3), 255, np.uint8)
    for part in (box & Box(0, 0, image.height, image.width)).cut(_READ_SIDE, _READ_SIDE):
        if all(part.shape) and not image.is_blank(part):
            pixels[part.within(box)] = image.read(part)[0]
    return pixels


def scale_bar(longest_um: float) -> tuple[float, str]:
    """Return the longest round length that fits, in microns and in words."""
    decade = 10.0 ** np.floor(np.log10(longest_um))
    length = float(max(step for step in (1, 2, 5) if step * decade <= longest_um) * decade)
    return length, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
