"""Measurements in words and as a small table, for the terminal and the panel."""

from collections.abc import Callable
from typing import NamedTuple

from napari_evseg.annotations.contents import plain_name
from napari_evseg.cells.estimates import UNKNOWN
from napari_evseg.measurements.agreement import MASKS, Agreement
from napari_evseg.measurements.areas import stroma_classes
from napari_evseg.measurements.record import Measurements
from napari_evseg.result.records.status import Status
from napari_evseg.result.tissue import ALL_IGNORED
from src_models.errors import EvsegError

NOT_PURITY = "Area percent is not the share of tumor cells (purity)."
NOTHING = "Nothing has been segmented, so there is nothing to measure."
_SCORE_COLUMNS = {
    "dice": ("Dice %", 1),
    "sensitivity": ("Sensitivity %", 1),
    "precision": ("Precision %", 1),
    "bias_mm2": ("Bias mm²", 3),
    "bias_percent": ("Bias %", 1),
    "scored_area_mm2": ("Scored mm²", 2),
}
_TOLD_MARKS = 3


class NumberColumn(NamedTuple):
    """A column of a table, with a value for each row."""

    heading: str
    decimals: int
    values: list[float | None]


def widths_in(text: str) -> list[float]:
    """Read the bands' widths as a user types them, such as `50, 100`."""
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise EvsegError(
            f"{plain_name(text)}: gives no widths. Write microns, as in 50,100."
        ) from None


def number(value: float | None, decimals: int) -> str:
    """Write a number, or a dash if it is not known."""
    return "-" if value is None else f"{value:,.{decimals}f}"


def bed_lines(measured: Measurements) -> list[str]:
    """Describe the tumor bed and its stroma in a few lines, or say why there is none."""
    bed = measured.bed
    if measured.is_all_ignored and not bed.parts:
        return [ALL_IGNORED]
    if not measured.knows_bed:
        return ["No tissue was found." if measured.status is Status.NO_TISSUE else NOTHING]
    if not bed.parts:
        return ["There is no tumor bed."]
    area, ratio, stroma = measured.cells(
        "bed_area_mm2", "tumor_stroma_ratio", "stroma_percent"
    ).values()
    parts = f" in {len(bed.parts):,} parts" if len(bed.parts) > 1 else ""
    source = "" if bed.source == "automatic" else f" ({bed.source})"
    lines = [
        f"Tumor bed{source}: {area:.3f} mm²{parts}",
        f"Longest diameter{' of one part' if parts else ''}: {bed.diameter_mm:.2f} mm",
    ]
    if (share := measured.in_bed.tumor_percent) is not None:
        lines.append(f"Tumor in the bed: {share:.1f}% of its tissue's area")
    if stroma is not None:
        classes = ", ".join(stroma_classes(measured.in_bed, bed.choices.not_stroma))
        holding = f" Here it holds {classes}." if classes else ""
        lines += [
            f"Tumor-stroma ratio: {number(ratio, 2)} ({stroma:.1f}% stroma)",
            f"Stroma is {measured.stroma_source}.{holding}",
        ]
    return lines


def front_lines(measured: Measurements) -> list[str]:
    """Describe the invasive front in a line. With no bed, `bed_lines` says all."""
    front = measured.front
    if not front.sections:
        cause = "the bed meets other tissue nowhere, or only in bays"
        cause = "the drawn one misses the bed's tissue" if front.source == "drawn" else cause
        return [f"There is no invasive front: {cause}."] if measured.bed.parts else []
    source = "" if front.source == "automatic" else f" ({front.source})"
    parts = f" in {count:,} stretches" if (count := len(front.line.geoms)) > 1 else ""
    return [f"Invasive front{source}: {front.length_mm:.2f} mm{parts}"]


def area_table(measured: Measurements) -> tuple[list[str], list[NumberColumn]]:
    """Return the names of the table's rows, and its columns."""
    places = measured.places()
    rows = [place.areas for place in places]
    return [place.outline.name for place in places], [
        NumberColumn("Tissue mm²", 3, [areas.tissue_mm2 for areas in rows]),
        NumberColumn("Tumor mm²", 3, [areas.tumor_mm2 for areas in rows]),
        NumberColumn("Tumor %", 1, [areas.tumor_percent for areas in rows]),
        *(
            NumberColumn(f"{name} mm²", 3, [areas.classes_mm2[name] for areas in rows])
            for name in measured.on_slide.classes_mm2
        ),
    ]


def cell_table(measured: Measurements) -> dict[str, list[str]]:
    """Return the columns of the table of cells by their headings. The first names the rows."""
    rows = [(place.outline.name, place.areas.cells or UNKNOWN) for place in measured.places()]
    if measured.bed.parts:
        rows.insert(2, ("Its stroma", measured.stroma_cells or UNKNOWN))
    estimates = {"Tumor cells %": [counts.tumor_percent for _, counts in rows]} | {
        f"{name.capitalize()}/mm²": [counts.density(name) for _, counts in rows]
        for name in ("lymphocyte", "tumor", "other")
    }
    return {"": [plain_name(name) for name, _ in rows]} | {
        heading: [one.text(int(heading.endswith("%"))) if one else "-" for one in column]
        for heading, column in estimates.items()
    }


def _cells_as_text(measured: Measurements) -> list[str]:
    if not measured.census:
        return [NOT_PURITY]
    texts = [
        _aligned([heading, *column], str.rjust if heading else str.ljust)
        for heading, column in cell_table(measured).items()
    ]
    return [measured.census.origin(), *map("  ".join, zip(*texts, strict=True))]


def as_text(measured: Measurements) -> str:
    """Return what `evseg measure` prints after the result's path."""
    table = _table(*area_table(measured))
    lesson = [f"Lesson: {measured.mask.lesson}"] if measured.mask.lesson else []
    lines = [*lesson, *bed_lines(measured), *front_lines(measured)]
    return "\n".join([measured.status, *lines, "", *table, "", *_cells_as_text(measured)])


def score_lines(agreement: Agreement) -> list[str]:
    """Describe each mask's score in a line."""
    lines = [f"Scored on {agreement.pooled['final']['scored_area_mm2']:.2f} mm² of outlined tissue"]
    for key in agreement.shown:
        own = agreement.pooled[key]
        names = {"dice": "Dice", "sensitivity": "sensitivity", "precision": "precision"}
        parts = [f"{name} {own[at]:.1f}%" for at, name in names.items() if own[at] is not None]
        parts += [] if own["bias_mm2"] is None else [f"bias {own['bias_mm2']:+.3f} mm²"]
        lines.append(f"{MASKS[key]}: {', '.join(parts) or 'no tumor'}")
    return lines


def score_table(agreement: Agreement) -> tuple[list[str], list[NumberColumn]]:
    """Return the rows and columns of each slide's final mask, and of all slides together."""
    singles = agreement.slides if len(agreement.slides) > 1 else ()
    rows = [Agreement([slide]).pooled["final"] for slide in singles]
    rows += [agreement.pooled[key] for key in agreement.shown]
    return [*(slide.name for slide in singles), *(MASKS[key] for key in agreement.shown)], [
        NumberColumn(heading, decimals, [row[key] for row in rows])
        for key, (heading, decimals) in _SCORE_COLUMNS.items()
    ]


def scores_as_text(agreement: Agreement) -> str:
    """Return what `evseg evaluate` prints, with the places of the largest marks."""
    lines = _table(*score_table(agreement))
    for name, _, score in agreement.slides:
        places = [
            f"{mark.area_mm2:.3g} mm² as {mark.marked_as} at {mark.x:.0f},{mark.y:.0f}"
            for mark in score.marks[:_TOLD_MARKS]
        ]
        more = ["and more, which --json lists"] if score.marks[_TOLD_MARKS:] else []
        if places:
            lines.append(f"You marked within the outlines of {name}: {'; '.join(places + more)}.")
    return "\n".join(lines)


def _table(names: list[str], columns: list[NumberColumn]) -> list[str]:
    texts = [_aligned(["", *map(plain_name, names)], str.ljust)]
    for heading, decimals, values in columns:
        texts.append(_aligned([heading, *(number(value, decimals) for value in values)], str.rjust))
    return list(map("  ".join, zip(*texts, strict=True)))


def _aligned(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [pad(cell, width) for cell in cells]
