"""CSV, with a row for each region."""

import csv

from napari_evseg.exports.contents import TOP_STATEMENTS
from napari_evseg.exports.export import ExportJob
from src_models.support.progress import Fractions
from src_models.support.spreadsheet import as_cell

_CORNERS = ("x0", "y0", "x1", "y1")
_STATEMENTS = [
    f"{side}_{rank}{suffix}"
    for side in ("positive", "negative")
    for rank in range(1, TOP_STATEMENTS + 1)
    for suffix in ("", "_confidence", "_share")
]
COLUMNS = (
    *("id", "area_mm2", *_CORNERS, "probability", "warning", *_STATEMENTS),
    *("slide", "model", "threshold", "status", "unfamiliar_percent", "slide_warning"),
    *("lesson", "evidence_note", "statements_note"),
)
_ROWS_A_STEP = 500


def write_table(job: ExportJob) -> Fractions[None]:
    """Write the same columns for any model. Those that it has nothing for stay empty."""
    contents = job.contents
    of_slide = {
        "slide": as_cell(contents.slide_title),
        "model": as_cell(contents.result.provenance.model.name),
        "threshold": contents.stamp.threshold,
        "status": contents.status,
        "unfamiliar_percent": contents.unfamiliar_percent,
        "slide_warning": as_cell(contents.warning),
        "lesson": as_cell(contents.lesson),
        "statements_note": contents.statements_note,
    }
    # Without the byte order mark, Excel misreads all but ASCII.
    with job.path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        if contents.warning and not contents.count:
            table.writerow(of_slide)  # An empty table would read as no tumor.
        for index in range(contents.count):
            region = contents.region(index)
            row = {
                "id": region.id,
                "area_mm2": f"{region.area_mm2:.8f}",
                **dict(zip(_CORNERS, region.bbox, strict=True)),
                "probability": region.probability,
                "warning": region.warning,
                "evidence_note": contents.evidence_note(region),
            }
            for side, statements in (("positive", region.positive), ("negative", region.negative)):
                for rank, statement in enumerate(statements, 1):
                    row[f"{side}_{rank}"] = as_cell(statement["text"])
                    row[f"{side}_{rank}_confidence"] = statement["confidence"]
                    row[f"{side}_{rank}_share"] = statement["share"]
            table.writerow(row | of_slide)
            if index % _ROWS_A_STEP == 0:
                yield index / contents.count
