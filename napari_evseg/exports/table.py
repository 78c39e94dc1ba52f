"""CSV, with a row a region."""

import csv
from pathlib import Path

from napari_evseg.evidence.wording import only_shown
from napari_evseg.exports.contents import TOP_STATEMENTS, ExportContents, evidence_remark
from src_models.support.progress import Fractions
from src_models.support.spreadsheet import as_cell

_PLACE = ("x0", "y0", "x1", "y1")
_STATEMENTS = [
    f"{kind}_{rank}{suffix}"
    for kind in ("positive", "negative")
    for rank in range(1, TOP_STATEMENTS + 1)
    for suffix in ("", "_score")
]
COLUMNS = (
    *("id", "area_mm2", *_PLACE, "probability", "margin", "warning", *_STATEMENTS),
    *("slide", "model", "threshold", "status", "unfamiliar_percent", "slide_warning"),
    *("lesson", "evidence_note", "statements_note"),
)
_ROWS_A_STEP = 500


def write_table(contents: ExportContents, path: Path) -> Fractions[None]:
    provenance = contents.result.provenance
    shared = {
        "slide": as_cell(contents.slide_title),
        "model": as_cell(provenance.model.name),
        "threshold": contents.stamp.threshold,
        "status": contents.status,
        "unfamiliar_percent": contents.unfamiliar_percent,
        "slide_warning": as_cell(contents.warning),
        "lesson": as_cell(contents.lesson),
        "statements_note": contents.authorship,
    }
    # Without the byte order mark, Excel misreads all but ASCII.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        if contents.warning and not contents.count:
            table.writerow(shared)  # An empty table would read as no tumor.
        for index in range(contents.count):
            region = contents.regions.region(index, TOP_STATEMENTS)
            row = {name: getattr(region, name) for name in ("id", "probability", "margin")}
            row |= {"area_mm2": f"{region.area_mm2:.8f}", "warning": region.warning}
            row["evidence_note"] = evidence_remark(region)
            row |= dict(zip(_PLACE, region.bbox, strict=True))
            for kind, statements in (("positive", region.positive), ("negative", region.negative)):
                for rank, statement in enumerate(only_shown(statements), 1):
                    row[f"{kind}_{rank}"] = as_cell(statement["text"])
                    row[f"{kind}_{rank}_score"] = statement["score"]
            table.writerow(row | shared)
            if index % _ROWS_A_STEP == 0:
                yield index / contents.count
