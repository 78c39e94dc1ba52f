"""Measurements in words and as a small table, for the terminal and the panel."""

from collections.abc import Callable
from typing import NamedTuple

from napari_evseg.annotations.contents import plain_name
from napari_evseg.measurements.areas import stroma_classes
from napari_evseg.measurements.record import Measurements
from napari_evseg.result.records.status import Status
from napari_evseg.result.tissue import ALL_IGNORED
from src_models.errors import EvsegError

NOT_PURITY = "Area percent is not the share of tumor cells (purity)."
NOTHING = "Nothing has been segmented, so there is nothing to measure."


class AreaColumn(NamedTuple):
    """A column of the table of areas, with a value for each of `Measurements.places`."""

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
        is_told = front.source == "drawn" or not measured.bed.parts
        return [] if is_told else ["There is no invasive front: the bed meets no other tissue."]
    source = "" if front.source == "automatic" else f" ({front.source})"
    parts = f" in {count:,} stretches" if (count := len(front.line.geoms)) > 1 else ""
    return [f"Invasive front{source}: {front.length_mm:.2f} mm{parts}"]


def area_table(measured: Measurements) -> tuple[list[str], list[AreaColumn]]:
    """Return the names of the table's rows, and its columns."""
    places = measured.places()
    rows = [place.areas for place in places]
    return [place.outline.name for place in places], [
        AreaColumn("Tissue mm²", 3, [areas.tissue_mm2 for areas in rows]),
        AreaColumn("Tumor mm²", 3, [areas.tumor_mm2 for areas in rows]),
        AreaColumn("Tumor %", 1, [areas.tumor_percent for areas in rows]),
        *(
            AreaColumn(f"{name} mm²", 3, [areas.classes_mm2[name] for areas in rows])
            for name in measured.on_slide.classes_mm2
        ),
    ]


def as_text(measured: Measurements) -> str:
    """Return what `evseg measure` prints after the result's path."""
    names, columns = area_table(measured)
    texts = [_aligned(["", *map(plain_name, names)], str.ljust)]
    for heading, decimals, values in columns:
        texts.append(_aligned([heading, *(number(value, decimals) for value in values)], str.rjust))
    table = map("  ".join, zip(*texts, strict=True))
    lesson = [f"Lesson: {measured.mask.lesson}"] if measured.mask.lesson else []
    lines = [*lesson, *bed_lines(measured), *front_lines(measured)]
    return "\n".join([measured.status, *lines, "", *table, "", NOT_PURITY])


def _aligned(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [pad(cell, width) for cell in cells]
