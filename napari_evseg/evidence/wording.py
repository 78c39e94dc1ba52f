"""What the panel and the command line both say about evidence."""

SIMILARITIES = "Scores are similarities, not findings."
UNGROUNDED = "This model was trained without grounding: single statements are not to be trusted."
NO_EVIDENCE = "No query of the model drew this region, so it has no evidence."
_ARTIFACTS = {
    "pen": "pen ink",
    "fold": "a fold",
    "bubble": "an air bubble",
    "cast": "a colour cast",
    "fading": "faded stain",
}


def caveat(*, grounded: bool) -> str:
    return SIMILARITIES if grounded else f"{SIMILARITIES} {UNGROUNDED}"


def warning_text(artifact: str) -> str:
    return f"Warning: {_ARTIFACTS.get(artifact, artifact)} may have misled the model here."
