"""What the engine tells the command line and the panel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float | None = None
    seconds_left: float | None = None
    mask_changed: bool = False
    """The result exists, and shows something new."""
