"""Writing cells as a table, or as detections for QuPath."""

import json
from pathlib import Path

from napari_evseg.cells.census import CELL_RGB, Census
from napari_evseg.cells.estimates import CLASSES
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.targets import check_target
from src_models.errors import EvsegError
from src_models.support.outputs import Outputs
from src_models.support.progress import Fractions

_CELLS_A_STEP = 20_000


def check_cells_target(out: Path, outputs: Outputs, source: Path | None = None) -> None:
    """Refuse a path before any slow work."""
    if out.suffix.lower() not in (".csv", ".geojson"):
        raise EvsegError(f"{out}: cells are written as .csv or .geojson. End its name in one.")
    check_target(out, outputs, {source: "the file that is read"} if source else {})


def write_cells(
    census: Census, slide: SlideIdentity, out: Path, outputs: Outputs
) -> Fractions[None]:
    """Write each counted cell's place and class."""
    places, classes = census.cells()
    head, between, end = "x,y,class\n", "", ""
    patterns = [f"%.2f,%.2f,{name}\n" for name in CLASSES]
    if out.suffix.lower() == ".geojson":
        places = places - slide.origin  # QuPath counts from the scanned area's corner.
        head, between, end = '{"type":"FeatureCollection","features":[\n', ",\n", "\n]}\n"
        patterns = list(map(_feature, CLASSES))
    with outputs.writing(out) as draft, draft.open("w", encoding="ascii") as file:
        file.write(head)
        for start in range(0, len(places), _CELLS_A_STEP):
            yield start / len(places)
            part = slice(start, start + _CELLS_A_STEP)
            cells = zip(places[part].tolist(), classes[part].tolist(), strict=True)
            lines = (patterns[index] % (x, y) for (x, y), index in cells)
            file.write((between if start else "") + between.join(lines))
        file.write(end)


def _feature(name: str) -> str:
    """Return a class's feature, with a place for x and one for y."""
    named = {"name": name.capitalize(), "color": CELL_RGB[name]}
    feature = {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": "PLACE"},
        "properties": {"objectType": "detection", "classification": named},
    }
    return json.dumps(feature, separators=(",", ":")).replace('"PLACE"', "[%.2f,%.2f]")
