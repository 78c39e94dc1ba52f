"""What the panel and the command line both say about evidence."""

from collections.abc import Iterable
from typing import Any

from src_models.evidence.bank import Bank

SIMILARITIES = "Scores are similarities, not findings."
CALIBRATED = "Evidence is an estimate, not a finding."
UNCALIBRATED = (
    "This model's statements are not calibrated, so the best ones show even if none fits."
)
MODEL_WRITTEN = "The statements are model-written, and not reviewed by a pathologist."
NOTHING_FITS = "No statement fits well."
UNFAMILIAR = "Unfamiliar tissue: its mask and evidence may be wrong."
MOSTLY_UNFAMILIAR_PERCENT = 100 / 3
UNGROUNDED = "This model was trained without grounding: single statements are not to be trusted."
NO_EVIDENCE = "No query of the model drew this region, so it has no evidence."
_ARTIFACTS = {
    "pen": "pen ink",
    "fold": "a fold",
    "bubble": "an air bubble",
    "cast": "a colour cast",
    "fading": "faded stain",
}


def caveat(bank: Bank, *, grounded: bool) -> str:
    """How far a model's evidence can be trusted, and who wrote it."""
    trust = f"{SIMILARITIES} {UNCALIBRATED if grounded else UNGROUNDED}"
    return " ".join(filter(None, (CALIBRATED if bank.readings else trust, authorship(bank))))


def authorship(bank: Bank) -> str:
    """That a model wrote the statements, if it did."""
    by_model = ["model-written" in statement.author for statement in bank.statements]
    if all(by_model):
        return MODEL_WRITTEN
    return "Some of the statements are model-written." if any(by_model) else ""


def only_shown(statements: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of a region's statements that are meant for people to read."""
    return [statement for statement in statements if statement["shown"]]


def is_unfamiliar(percent: float | None) -> bool:
    """Whether enough of a region is unfamiliar to say so before its evidence."""
    return (percent or 0) >= MOSTLY_UNFAMILIAR_PERCENT


def warning_text(artifact: str) -> str:
    return f"Warning: {_ARTIFACTS.get(artifact, artifact)} may have misled the model here."
