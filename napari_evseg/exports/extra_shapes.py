"""The shapes that GeoJSON can hold beside the tumor, and who drew each."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from napari_evseg.exports.contents import ExportContents
from napari_evseg.maps.mask import Mask
from napari_evseg.maps.tissue_map import ground_in
from napari_evseg.measures.bed import BAND_RGB, BED_RGB, ZONES, Bed
from napari_evseg.measures.counting import other_classes
from napari_evseg.shapes.outlines import outline
from napari_evseg.shapes.raster import area_of
from napari_evseg.store import ngff
from napari_evseg.store.legend import OTHER_CLASS, Colour, TissueClass
from napari_evseg.store.log import Change
from src_models.errors import EvsegError, option
from src_models.windows import Pixels

EXTRAS = "tissue", "bed", "bands", "classes", "ignore", "marks"
DRAWN_BY = "Drawn by"
PROGRAM, PERSON, BOTH = "program", "person", "program and person"
_MARKED = {
    "tumor": ("Marked tumor", (255, 130, 0)),
    "background": ("Marked not tumor", (0, 235, 255)),
    "ignore": ("Ignore*", (180, 180, 180)),  # The star is QuPath's own spelling.
}
_TISSUE = TissueClass(code=1, name="Tissue", rgb=(120, 120, 120))
_CENTRE_RGB = (140, 170, 255)
_WHOLLY_MARKED = 0.9  # Not 1, since a traced mark has the stairs of the mask's pixels.


@dataclass(frozen=True)
class ExtraShape:
    name: str
    rgb: Colour
    area: shapely.Polygon
    """As x and y in level-0 pixels."""
    drawn_by: str


def extras_in(texts: Iterable[str]) -> set[str]:
    """The `EXTRAS` that a user has named, with commas or spaces between them."""
    names = {name for text in texts for name in text.lower().replace(",", " ").split()}
    if unknown := sorted(names - {*EXTRAS, "all"}):
        raise EvsegError(
            f"{unknown[0]}: cannot be included. Give {option('include')} any of: "
            f"{', '.join(EXTRAS)}, or all."
        )
    return set(EXTRAS) if "all" in names else names


class Marks:
    """What shows of a person's marks: each without what later ones have covered or erased."""

    def __init__(self, contents: ExportContents) -> None:
        changes = contents.mask.corrections.changes
        stacked = shapely.STRtree([change.area for change in changes])
        self.shown: list[tuple[Change, shapely.Geometry]] = []
        for place, change in enumerate(changes):
            if change.label != "erased":
                above = [changes[at].area for at in stacked.query(change.area) if at > place]
                area = area_of(change.area - shapely.union_all(above)) if above else change.area
                self.shown.append((change, area))
        self._index = shapely.STRtree([area for _, area in self.shown])
        self._pixel = max(contents.result.frame.downsample)

    def drawer_of(self, area: shapely.Polygon, *, is_found: bool) -> str:
        """`is_found` says that the program would have had such a shape there without the marks."""
        near = self._index.geometries[self._index.query(area, "dwithin", self._pixel)]
        if not len(near):
            return PROGRAM
        if is_found or shapely.area(near).sum() < _WHOLLY_MARKED * area.area:
            return BOTH
        return PERSON if shapely.area(near & area).sum() >= _WHOLLY_MARKED * area.area else BOTH


def extra_shapes(
    contents: ExportContents, marks: Marks, bed: Bed | None, include: Collection[str]
) -> Iterator[tuple[float, list[ExtraShape]]]:
    """The shapes in batches, each with the share that is done. Taught classes are always there."""
    classes = [
        one for one in other_classes(contents.mask) if one != OTHER_CLASS or "classes" in include
    ]
    traced = _traced_classes(contents, classes, contents.class_chunk, contents.stamp.min_area_mm2)
    for share, found in traced if classes else ():
        shapes = []
        for kind, area in found:
            drawer = marks.drawer_of(area, is_found=kind == OTHER_CLASS)
            shapes.append(ExtraShape(kind.name, kind.rgb, area, drawer))
        yield share, shapes
    if "tissue" in include:
        read = partial(_tissue_chunk, contents.mask)
        for _, found in _traced_classes(contents, [_TISSUE], read, 0):
            yield 1, [ExtraShape(kind.name, kind.rgb, area, PROGRAM) for kind, area in found]
    if bed and "bed" in include:
        drawer = {"automatic": PROGRAM, "edited": BOTH, "imported": PERSON}[bed.source]
        yield 1, _parts("Tumor bed", BED_RGB, bed.outline, drawer)
    if bed and "bands" in include:
        for zone, area in bed.zones.items():
            yield (
                1,
                _parts(ZONES[zone], _CENTRE_RGB if zone == "centre" else BAND_RGB, area, PROGRAM),
            )
    for change, area in marks.shown:
        if ("ignore" if change.label == "ignore" else "marks") in include:
            name, rgb = _MARKED[change.label]
            yield 1, _parts(f"Marked {change.tissue}" if change.tissue else name, rgb, area, PERSON)


def _parts(name: str, rgb: Colour, area: shapely.Geometry, drawn_by: str) -> list[ExtraShape]:
    # Rounding a sliver to the file's hundredths of a pixel could make it cross itself.
    parts = shapely.get_parts(shapely.set_precision(area, 0.01))
    return [ExtraShape(name, rgb, part, drawn_by) for part in parts if not part.is_empty]


def _tissue_chunk(mask: Mask, row: int, column: int) -> Pixels:
    """1 on all that is counted as tissue."""
    box = mask.extent((row, column))
    return (ground_in(mask.store, mask.corrections, box).tissue | mask.read(box)).view(np.uint8)


def _traced_classes(
    contents: ExportContents,
    classes: list[TissueClass],
    read: Callable[[int, int], Pixels],
    least_mm2: float,
) -> Iterator[tuple[float, list[tuple[TissueClass, shapely.Polygon]]]]:
    """Each class's polygons. Those that reach the edge of their chunk are joined at the end."""
    frame, image = contents.result.frame, contents.store.grid.image
    least_pixels = least_mm2 / frame.pixel_area_mm2

    def placed(kind: TissueClass, parts: np.ndarray) -> list[tuple[TissueClass, shapely.Polygon]]:
        large = parts[shapely.area(parts) >= least_pixels]
        on_slide = shapely.transform(large, lambda points: frame.to_slide(points[:, ::-1]))
        return [(kind, part) for part in on_slide]

    cut: dict[TissueClass, list[shapely.Polygon]] = defaultdict(list)
    cells = image.coarsened(ngff.CHUNK).cells()
    for done, cell in enumerate(cells):
        box, codes, found = contents.mask.extent(cell), read(*cell), []
        for kind in classes if codes.max() else ():
            if (flags := codes == kind.code).any():
                parts = shapely.get_parts(outline(flags, box, (1, 1)))
                is_cut = (shapely.bounds(parts) == (box.left, box.top, box.right, box.bottom)).any(
                    1
                )
                cut[kind].extend(parts[is_cut])
                found += placed(kind, parts[~is_cut])
        yield done / len(cells), found
    for kind, pieces in cut.items():
        if pieces:
            yield 1, placed(kind, shapely.get_parts(shapely.disjoint_subset_union_all(pieces)))
