"""Taking corrections along to another result of the same slide."""

from pathlib import Path

from napari_evseg.corrections.log import log_of
from napari_evseg.results.store import read_provenance
from src_models.errors import EvsegError


def check_same_slide(source: Path, fingerprint: str) -> None:
    slide = read_provenance(source).slide
    if slide.fingerprint != fingerprint:
        raise EvsegError(
            f"{source}: holds the corrections of another slide ({slide.name}). "
            "Give a result of this slide."
        )


def carry_over(source: Path, target: Path) -> None:
    """Doing it again adds only what is new. What was edited in `target` itself stays."""
    theirs, log = log_of(source).read(), log_of(target)
    with log.held() as ours:
        known = {entry.id for entry in ours.entries}
        # An undo means the edit before it, so it only holds in the same history.
        is_same_history = known == {entry.id for entry in theirs.entries[: ours.revision]}
        offered = theirs.entries if is_same_history else theirs.active
        if new := [entry for entry in offered if entry.id not in known]:
            log.append(new)
