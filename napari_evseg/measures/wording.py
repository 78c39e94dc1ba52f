"""Measurements in words, for the terminal and the panel."""

from napari_evseg.maps.tissue_map import ALL_IGNORED
from napari_evseg.measures.areas import Areas
from napari_evseg.measures.record import Measurements
from napari_evseg.measures.stroma import stroma_classes

NOT_PURITY = "Area percent is not the share of tumor cells (purity)."
NOTHING = "Nothing has been segmented, so there is nothing to measure."


def number(value: float | None, decimals: int) -> str:
    """A dash stands for what is not known."""
    return "-" if value is None else f"{value:,.{decimals}f}"


def bed_lines(measured: Measurements) -> list[str]:
    bed, numbers = measured.bed, measured.bed_numbers()
    if numbers["bed_area_mm2"] is None:
        if ALL_IGNORED in measured.warnings:
            return [ALL_IGNORED]
        return ["No tissue was found." if measured.status == "no tissue" else NOTHING]
    if not bed.parts:
        return ["There is no tumor bed."]
    parts = f" in {len(bed.parts):,} parts" * (len(bed.parts) > 1)
    source = f" ({bed.source})" * (bed.source != "automatic")
    lines = [
        f"Tumor bed{source}: {numbers['bed_area_mm2']:.3f} mm²{parts}",
        f"Longest diameter{' of one part' * bool(parts)}: {numbers['bed_diameter_mm']:.2f} mm",
    ]
    if (share := numbers["tumor_in_bed_percent"]) is not None:
        lines.append(f"Tumor in the bed: {share:.1f}% of its tissue's area")
    if (stroma := numbers["stroma_percent"]) is not None:
        classes = ", ".join(stroma_classes(measured.in_bed, bed.choices.not_stroma))
        ratio = number(numbers["tumor_stroma_ratio"], 2)
        lines += [
            f"Tumor-stroma ratio: {ratio} ({stroma:.1f}% stroma)",
            f"Stroma is {measured.stroma_source}." + f" Here it holds {classes}." * bool(classes),
        ]
    return lines


def table_of(measured: Measurements) -> tuple[list[str], list[tuple[str, list[float | None]]]]:
    """The headings of the numbers, and each row's name and numbers."""
    classes = list(measured.on_slide.classes_mm2)
    rows = [(name, _numbers(areas)) for name, areas in measured.named_areas()]
    return ["Tissue mm²", "Tumor mm²", "Tumor %", *(f"{name} mm²" for name in classes)], rows


def decimals_of(heading: str) -> int:
    return 1 if heading.endswith("%") else 3


def _numbers(areas: Areas) -> list[float | None]:
    return [areas.tissue_mm2, areas.tumor_mm2, areas.tumor_percent, *areas.classes_mm2.values()]
