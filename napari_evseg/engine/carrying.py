"""Taking corrections along to another result of the same slide."""

from collections.abc import Iterator
from pathlib import Path

import shapely

from napari_evseg.maps.examples import teaching_in
from napari_evseg.shapes.raster import area_of
from napari_evseg.slides.slide import Slide
from napari_evseg.store.log import Change, Corrections, Entry, log_of, read_kept
from napari_evseg.store.store import Store, read_provenance
from src_models.errors import EvsegError


def corrections_for(slide: Slide, source: Path) -> Corrections:
    """Read the corrections that are to be taken over, and check that they fit the slide.

    `source` is a result of the slide, or a log that was kept when a result was replaced.
    """
    if source.is_file():
        return read_kept(source)
    identity = read_provenance(source).slide
    if not identity.matches(slide):
        raise EvsegError(
            f"{source}: holds the corrections of another slide ({identity.name}). "
            "Give a result of this slide."
        )
    if identity.in_own_frame(slide) is not slide:
        raise EvsegError(
            f"{source}: its corrections were drawn on the picture turned another way. "
            "Take them into a new result, which is then turned as they are."
        )
    return log_of(source).read()


def carry_over(theirs: Corrections, target: Path) -> None:
    """Add corrections to the log of the result `target`.

    Doing it again adds only what is new. Where edits overlap, the newer one holds.
    """
    log = log_of(target)
    with log.held() as ours:
        known = [entry.id for entry in ours.entries]
        # An undo means the edit before it, so it only holds in the same history.
        if known == [entry.id for entry in theirs.entries[: ours.revision]]:
            new = list(theirs.entries[ours.revision :])
        else:
            new = list(_merged(theirs, ours))
        if new:
            log.append(new)


def lesson_left_behind(store: Store, carried: Corrections | None) -> str:
    """A sentence for the user if marks came from a taught result without its lesson."""
    ours = store.log.read()
    teaching = (carried and carried.teaching) or ours.teaching
    if not teaching or teaching_in(store, ours):
        return ""
    return (
        f"{store.path}: has the marks of the earlier result, but not what they taught "
        f"{teaching.lesson.model_name}. Teach it again, in the panel or with `evseg teach`."
    )


def _merged(theirs: Corrections, ours: Corrections) -> Iterator[Entry]:
    """Their edits that our log lacks. These will lie on top, so our newer ones are cut out."""
    known = {entry.id for entry in ours.entries}
    places = {edit.id: place for place, edit in enumerate(theirs.active)}
    owners = [edit for edit in ours.active for _ in edit.changes]
    index = shapely.STRtree([change.area for change in ours.changes])

    def is_newer(own: Entry, edit: Entry) -> bool:
        return places[own.id] > places[edit.id] if own.id in places else own.time >= edit.time

    def uncovered(edit: Entry) -> Iterator[Change]:
        for change in edit.changes:
            newer = [at for at in index.query(change.area) if is_newer(owners[at], edit)]
            if not newer:
                yield change
                continue
            area = area_of(change.area - shapely.union_all(index.geometries[newer]))
            if not area.is_empty:
                yield Change.of(change.label, area, change.tissue)

    for edit in theirs.active:
        if edit.id not in known:
            yield edit.model_copy(update={"changes": tuple(uncovered(edit))})
