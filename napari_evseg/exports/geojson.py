"""GeoJSON for QuPath: the regions, the tissue classes and any extras, with who drew each.

A region is written as soon as its last chunk has been traced, so memory stays small.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_evseg.annotations.geometry import Corners, area_of, corners_of, outline, rings_of
from napari_evseg.evidence.wording import is_calibrated, warning_text
from napari_evseg.exports.contents import ExportContents
from napari_evseg.exports.export import ExportJob, as_first_step
from napari_evseg.exports.formats import extras_in
from napari_evseg.measurements.bed import (
    BED_NAME,
    BED_RGB,
    area_mm2,
    find_bed,
    in_microns,
    in_pixels,
)
from napari_evseg.measurements.front import (
    FRONT_NAME,
    FRONT_RGB,
    MARGIN_RGB,
    ZONES,
    Front,
    find_front,
)
from napari_evseg.measurements.shapes import other_classes
from napari_evseg.result import pyramids
from napari_evseg.result.mask import Mask
from napari_evseg.result.records.classes import OTHER_CLASS, Colour, TissueClass
from napari_evseg.result.records.corrections import Change
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.targets import STAMP_KEY
from src_models.support.progress import Fractions
from src_models.windows import Pixels

DRAWN_BY, SIMPLIFIED_KEY = "Drawn by", "Simplified um"
PROGRAM, PERSON, BOTH = "program", "person", "program and person"
_MARKED = {
    "tumor": ("Marked tumor", (255, 130, 0)),
    "background": ("Marked not tumor", (0, 235, 255)),
    "ignore": ("Ignore*", (180, 180, 180)),  # The star is QuPath's own spelling.
}
_TISSUE = TissueClass(code=1, name="Tissue", rgb=(120, 120, 120))
_ZONE_RGB = dict(zip(ZONES, ((190, 190, 255), (255, 150, 190), MARGIN_RGB), strict=True))
_WHOLLY_MARKED = 0.9  # Not 1, since a traced mark has the stairs of the mask's pixels.
_compact = partial(json.dumps, separators=(",", ":"), allow_nan=False)

Rings = list[NDArray[np.float64]]
"""A polygon's shell and holes, as x and y in level-0 pixels."""


@dataclass(frozen=True)
class ExtraShape:
    """A polygon of the file that is no tumor region, or a line of the front."""

    name: str
    rgb: Colour
    area: shapely.Polygon | shapely.LineString
    """As x and y in level-0 pixels."""
    drawn_by: str


class Marks:
    """A person's marks, each without the parts that later marks have covered or erased."""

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
        """Say who drew a shape. `is_found` means that it would be there without any mark."""
        near = self._index.geometries[self._index.query(area, "dwithin", self._pixel)]
        if not len(near):
            return PROGRAM
        if is_found or shapely.area(near).sum() < _WHOLLY_MARKED * area.area:
            return BOTH
        return PERSON if shapely.area(near & area).sum() >= _WHOLLY_MARKED * area.area else BOTH


def extra_shapes(
    contents: ExportContents, marks: Marks, front: Front | None, include: Collection[str]
) -> Iterator[tuple[float, list[ExtraShape]]]:
    """Yield the named classes and the extras in batches, each with the fraction that is done."""
    classes = [
        kind for kind in other_classes(contents.mask) if kind != OTHER_CLASS or "classes" in include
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
    if front and "bed" in include:
        drawer = {"automatic": PROGRAM, "edited": BOTH, "imported": PERSON}[front.bed.source]
        yield 1, _parts(BED_NAME, BED_RGB, front.bed.outline, drawer)
    if front and "front" in include:
        drawer = PERSON if front.source == "drawn" else PROGRAM
        yield 1, _parts(FRONT_NAME, FRONT_RGB, front.line, drawer)
    if front and "bands" in include:
        for zone, area in front.zones.items():
            yield 1, _parts(ZONES[zone], _ZONE_RGB[zone], area, PROGRAM)
    for change, area in marks.shown:
        if ("ignore" if change.label == "ignore" else "marks") in include:
            name, rgb = _MARKED[change.label]
            yield 1, _parts(f"Marked {change.tissue}" if change.tissue else name, rgb, area, PERSON)


def _parts(name: str, rgb: Colour, area: shapely.Geometry, drawn_by: str) -> list[ExtraShape]:
    # Rounding a sliver to the file's hundredths of a pixel could make it cross itself.
    parts = shapely.get_parts(shapely.set_precision(area, 0.01))
    return [ExtraShape(name, rgb, part, drawn_by) for part in parts if not part.is_empty]


def _tissue_chunk(mask: Mask, row: int, column: int) -> Pixels:
    """Read a chunk that is 1 on all that counts as tissue."""
    box = mask.extent((row, column))
    return (mask.tissue.ground(mask.corrections, box).tissue | mask.read(box)).view(np.uint8)


def _traced_classes(
    contents: ExportContents,
    classes: list[TissueClass],
    read: Callable[[int, int], Pixels],
    least_mm2: float,
) -> Iterator[tuple[float, list[tuple[TissueClass, shapely.Polygon]]]]:
    """Yield the classes' polygons. Those that reach a chunk's edge are joined at the end."""
    frame, image = contents.result.frame, contents.result.grid.image
    least_pixels = least_mm2 / frame.pixel_area_mm2

    def placed(kind: TissueClass, parts: np.ndarray) -> list[tuple[TissueClass, shapely.Polygon]]:
        large = parts[shapely.area(parts) >= least_pixels]
        on_slide = shapely.transform(large, lambda points: frame.to_slide(points[:, ::-1]))
        return [(kind, part) for part in on_slide]

    cut: dict[TissueClass, list[shapely.Polygon]] = defaultdict(list)
    cells = image.coarsened(pyramids.CHUNK).cells()
    for done, cell in enumerate(cells):
        box, codes, found = contents.mask.extent(cell), read(*cell), []
        for kind in classes if codes.max() else ():
            if (flags := codes == kind.code).any():
                parts = shapely.get_parts(outline(flags, box, (1, 1)))
                edges = box.left, box.top, box.right, box.bottom
                is_cut = (shapely.bounds(parts) == edges).any(1)
                cut[kind].extend(parts[is_cut])
                found += placed(kind, parts[~is_cut])
        yield done / len(cells), found
    for kind, pieces in cut.items():
        if pieces:
            yield 1, placed(kind, shapely.get_parts(shapely.disjoint_subset_union_all(pieces)))


def write_geojson(job: ExportJob) -> Fractions[None]:
    """Write the tumor, any named classes, and the extras that the options include."""
    contents, simplify_um = job.contents, job.options.simplify_um
    slide, include, front = contents.result.provenance.slide, extras_in(job.options.include), None
    if include & {"bed", "front", "bands"}:
        bed = yield from as_first_step(find_bed(contents.result, contents.mask))
        front = find_front(contents.mask, bed)
        if not bed.parts:
            job.warnings.append("There is no tumor bed, so the file has none.")
        elif not front.sections and include & {"front", "bands"}:
            job.warnings.append("There is no invasive front, so the file has no margin.")
    of_slide = {
        "Status": contents.status.value,
        STAMP_KEY: contents.stamp.model_dump_json(),
        "Slide warning": contents.warning,
        "Slide": contents.slide_title if slide.is_example else "",
        "Lesson": contents.lesson,
        SIMPLIFIED_KEY: f"{simplify_um:g}" if simplify_um else "",
    }
    shared = {name: text for name, text in of_slide.items() if text}
    marks = Marks(contents) if include or contents.mask.legend else None
    head = {"type": "FeatureCollection", STAMP_KEY: contents.facts(), "features": []}
    with job.path.open("w", encoding="ascii", newline="\n") as file:
        file.write(_compact(head).removesuffix("]}"))
        separators = chain(["\n"], repeat(",\n"))

        def write(rings: Rings, properties: dict[str, Any], is_line: bool = False) -> None:
            if simplify_um and not is_line:
                exact = in_microns(shapely.Polygon(rings[0], rings[1:]), slide)
                rings = _rings(in_pixels(exact.simplify(simplify_um), slide))
            placed = [(ring - slide.origin).round(2).tolist() for ring in rings]
            kind, coordinates = ("LineString", placed[0]) if is_line else ("Polygon", placed)
            geometry = {"type": kind, "coordinates": coordinates}
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            file.write(next(separators) + _compact(feature))

        tumor_share = 0.3 if contents.mask.legend else 1
        for share, finished in traced_regions(contents):
            for index, rings in finished:
                properties = _properties(contents, index, shared)
                if marks:
                    is_found = properties["measurements"]["Probability"] >= contents.stamp.threshold
                    area = shapely.Polygon(rings[0], rings[1:])
                    properties["metadata"][DRAWN_BY] = marks.drawer_of(area, is_found=is_found)
                write(rings, properties)
            yield share * tumor_share
        for share, shapes in extra_shapes(contents, marks, front, include) if marks else ():
            for shape in shapes:
                properties = _extra_properties(shape, slide, shared)
                write(_rings(shape.area), properties, is_line=not shape.area.area)
            yield tumor_share + share * (1 - tumor_share)
        file.write("\n]}\n")


def _rings(shape: shapely.Polygon | shapely.LineString) -> Rings:
    rings = shapely.get_rings(shape) if shape.area else [shape]
    return [shapely.get_coordinates(ring) for ring in rings]


def _extra_properties(
    shape: ExtraShape, slide: SlideIdentity, shared: dict[str, str]
) -> dict[str, Any]:
    size = {"Length mm": round(in_microns(shape.area, slide).length / 1000, 6)}
    if shape.area.area:
        size = {"Area mm2": round(area_mm2(shape.area, slide), 9)}
    return {
        "objectType": "annotation",
        "classification": {"name": shape.name, "color": list(shape.rgb)},
        "measurements": size,
        "metadata": {DRAWN_BY: shape.drawn_by} | shared,
    }


def traced_regions(contents: ExportContents) -> Iterator[tuple[float, Iterator[tuple[int, Rings]]]]:
    """Yield for each chunk the fraction that is done, and the regions that end in it."""
    regions, frame = contents.regions, contents.result.frame
    cells = [cell for cell in regions.indices_in if (contents.indices(cell) >= 0).any()]
    last_chunk = np.zeros(len(regions), int)
    for place, cell in enumerate(cells):
        last_chunk[regions.indices_in[cell]] = place
    waiting: dict[int, list[Corners]] = defaultdict(list)
    for place, cell in enumerate(cells):
        box = regions.mask.extent(cell)
        corners = corners_of(regions.parts_in(cell), box, contents.indices(cell))
        due = last_chunk[corners[0]]
        for later in np.unique(due).tolist():
            waiting[later].append(corners[:, due == later])
        ready = np.hstack(waiting.pop(place, [corners[:, :0]]))
        on_slide = (
            (index, [frame.to_slide(ring[:, ::-1]) for ring in rings])
            for index, rings in rings_of(ready)
        )
        yield (place + 1) / len(cells), on_slide


def _properties(contents: ExportContents, index: int, shared: dict[str, str]) -> dict[str, Any]:
    """Return a region's properties. QuPath takes only numbers as measurements, and no null."""
    region = contents.region(index)
    measurements = {
        "Region": region.id,
        "Area mm2": round(region.area_mm2, 9),
        "Probability": region.probability,
    }
    metadata = {"Evidence": contents.evidence_note(region)}
    for side, statements in (("Positive", region.positive), ("Negative", region.negative)):
        for rank, statement in enumerate(statements, 1):
            metadata[f"{side} {rank}"] = statement["text"]
            measurements[f"{side} {rank} confidence"] = statement["confidence"]
            measurements[f"{side} {rank} share"] = statement["share"]
    if region.positive or region.negative or not is_calibrated(contents.regions):
        metadata["Statements"] = contents.statements_note
    if region.warning:
        metadata["Warning"] = warning_text(region.warning)
    return {
        "objectType": "annotation",
        "classification": {"name": "Tumor", "color": [200, 0, 0]},
        "measurements": measurements,
        "metadata": {name: text for name, text in metadata.items() if text} | shared,
    }
