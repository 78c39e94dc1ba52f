"""Scores as rows of text, for the terminal, the model card and the report."""

from typing import Any

_MASKS = ("", "Patches", "Cases", "mIoU", "95% interval", "Tumor IoU", "Dice", "Paper's Dice")
_FIELDS = ("", "Tumor fields", "Found", "Benign fields", "Left clean", "Balanced accuracy")
_NO_CASES = " (patients unknown)"
"""Each patch then counts as a case, so one patient may be in training and validation alike."""


def score_tables(summary: dict[str, Any]) -> list[list[tuple[str, ...]]]:
    """Return a table of the patches with masks and one of the other fields, each with a header."""
    groups = [
        (organ if figures["seen"] else f"{organ} (unseen)", figures)
        for organ, figures in summary["organs"].items()
    ]
    groups += [(name.title(), summary[name]) for name in ("seen", "unseen", "overall")]
    masks, fields = [], []
    for name, figures in groups:
        if not figures:
            continue
        title = name + _NO_CASES if figures["patches_without_case"] else name
        if figures["miou"] is not None:
            masks.append(_mask_row(title, figures))
        if figures["fields"]:
            fields.append(_field_row(title, figures["fields"]))
    return [[header, *rows] for header, rows in ((_MASKS, masks), (_FIELDS, fields)) if rows]


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def _field_row(name: str, calls: dict[str, Any]) -> tuple[str, ...]:
    found, clean, balanced = (_percent(calls[key]) for key in ("found", "clean", "balanced"))
    return name, str(calls["tumor"]), found, str(calls["benign"]), clean, balanced


def _mask_row(name: str, figures: dict[str, Any]) -> tuple[str, ...]:
    miou, *others = (_percent(figures[key]) for key in ("miou", "tumor_iou", "dice", "paper_dice"))
    bounds = figures["intervals"]["miou"]
    interval = f"{bounds[0]:.1f} to {bounds[1]:.1f}" if bounds else "-"
    return name, str(figures["patches"]), str(figures["cases"]), miou, interval, *others


def evidence_lines(figures: dict[str, Any]) -> list[str]:
    """Word the figures of `EvidenceMeasures.summary` as lines for the terminal."""

    def shown(value: float | None, form: str = "{:.1f}%") -> str:
        return "not measurable" if value is None else form.format(value)

    truth = "not measured; it needs --records"
    if marked := figures["truth"]:
        truth = (
            f"mean AUROC {shown(marked['auroc'], '{:.3f}')}; {marked['statements']} statements "
            f"qualified. Their truth is only as good as the marks: {'; '.join(marked['authors'])}"
        )
    kinds = ", ".join(f"{k} {shown(v)}" for k, v in figures["artifacts_named_by_kind"].items())
    by_place = []
    if places := figures["by_place"]:
        aurocs = places["tissue_auroc_by_statement"]
        by_place = [
            f"Statements reliable enough to show: {places['reliable_statements']} of "
            f"{places['statements']}",
            f"Tumor area with a shown statement: {shown(places['tumor_with_a_statement'])}",
            "Solid tumor area with a shown gland statement: "
            + shown(places["solid_tumor_called_glandular"]),
            f"Against the tissue column: mean AUROC {shown(places['tissue_auroc'], '{:.3f}')}",
            *(f"  {value:.3f}  {text}" for text, value in aurocs.items()),
            f"AUROC for finding false regions: doubt {shown(places['doubt_auroc'], '{:.3f}')}, "
            f"probability {shown(places['probability_auroc'], '{:.3f}')}",
        ]
    return [
        *by_place,
        f"Regions with the commonest top statement: {shown(figures['commonest_top_statement'])} "
        f"of {figures['regions']}",
        f"Statements against held-out marks: {truth}",
        f"Added artifacts that were named: {shown(figures['artifacts_named'])} "
        f"of {figures['artifact_patches']} ({kinds})",
        f"Clean patches with a warning: {shown(figures['false_alarms'])} "
        f"of {figures['clean_patches']}",
        f"AUROC for {figures['true_regions']} true against {figures['false_regions']} false "
        f"regions: margin {shown(figures['margin_auroc'], '{:.3f}')}, "
        f"probability {shown(figures['probability_auroc'], '{:.3f}')}",
    ]
