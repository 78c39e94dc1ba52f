"""Taking all that a user has decided about a slide along to another of its results."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely

from napari_evseg.annotations.geometry import area_of
from napari_evseg.measurements.bed import earlier_file, read_earlier
from napari_evseg.result import ngff
from napari_evseg.result.lessons.examples import teaching_in
from napari_evseg.result.log import (
    BED,
    Change,
    Corrections,
    Entry,
    Line,
    Setting,
    as_bytes,
    keep_beside,
    log_of,
    read_kept,
    readable_lines,
)
from napari_evseg.result.provenance import ModelIdentity, SlideIdentity, read_derivation
from napari_evseg.result.store.store import Store, read_provenance
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError

if TYPE_CHECKING:
    from src_models.evseg.inference.model import Model

_OVERHANG = 0.02
"""The share of a slide's size by which a mark traced from the mask may reach past it."""


def fingerprint_in(kept: Corrections) -> str | None:
    """The slide that a log was last written for. Those of earlier releases do not say."""
    return next((line.slide for line in reversed(kept.lines) if line.slide), None)


def corrections_for(slide: Slide, source: Path, model: Model) -> Corrections:
    """Read what is to be taken over, and check that it fits the slide.

    `source` is a result of the slide, or a log that was kept when a result was replaced.
    """
    if source.is_file():
        theirs, whose = read_kept(source), ""
        fingerprint = fingerprint_in(theirs)
    else:
        identity = read_provenance(source).slide
        theirs, whose = _all_decided(source, model), f" ({identity.name})"
        fingerprint = identity.best_fingerprint
    if not (slide.matches(fingerprint) if fingerprint else _lies_on(slide, theirs)):
        raise EvsegError(
            f"{source}: holds the corrections of another slide{whose}. Give those of this slide."
        )
    if fingerprint and slide.in_frame_of(fingerprint) is not slide:
        raise EvsegError(
            f"{source}: its corrections were drawn on the picture turned another way. "
            "Take them into a new result, which is then turned as they are."
        )
    return theirs


def carry_over(theirs: Corrections, target: Path, model: Model) -> None:
    """Add another log's decisions to that of the result `target`, in one step.

    Doing it again adds only what is new. Where the two disagree, the newer decision holds.
    """
    log = log_of(target)
    with log.held():
        ours = _all_decided(target, model)
        known = [entry.id for entry in ours.entries]
        # An undo means the edit before it, so it only holds in the same history.
        if known == [entry.id for entry in theirs.entries[: ours.revision]]:
            new: list[Line] = list(theirs.entries[ours.revision :])
        else:
            new = list(_merged(theirs, ours))
        if new:
            new += _own_lesson_again([*ours.entries, *new], model)
        if new := [*new, *_newer_settings(theirs, ours)]:
            log.append(new)


def log_to_start_with(older: Path, slide: Slide, model: Model) -> tuple[bytes, str]:
    """The log for a result that replaces `older`, and a note for the user if it is not the whole.

    What cannot be taken over is kept beside the result.
    """
    log, identity = log_of(older), None
    lines = readable_lines(content := log.content())
    unlogged = list(_unlogged_settings(older, Corrections(lines), model))
    lines += unlogged
    carried, reason = b"", "cannot be taken over, since it is damaged"
    with suppress(EvsegError):
        identity = read_provenance(older).slide
        if identity.matches(slide):
            carried = as_bytes([*lines, *_own_lesson_again(lines, model)])
            reason = "are damaged, and not all could be read"
            log.read()
            return carried, ""
        reason = "were made on another slide"
    if not (content.strip() or unlogged):
        return b"", ""
    kept = keep_beside(older, _for_keeping(content, unlogged, identity))
    return carried, f"{older}: its corrections {reason}. They are kept in {kept}."


def threshold_of(result: Path | None) -> tuple[ModelIdentity, float] | None:
    """A result's model and threshold. None if they cannot be read there."""
    with suppress(EvsegError):
        if result:
            return read_provenance(result).model, read_derivation(result).threshold
    return None


def left_behind(
    store: Store, carried: Corrections | None, earlier: tuple[ModelIdentity, float] | None
) -> Iterator[str]:
    """Sentences on what did not come along with the marks. `earlier` is from `threshold_of`."""
    ours, model, now = store.log.read(), store.provenance.model, store.derivation.threshold
    teaching = (carried and carried.teaching) or ours.teaching
    if teaching and not teaching_in(store, ours):
        yield (
            f"{store.path}: has the marks of the earlier result, but not what they taught "
            f"{teaching.lesson.taught_to}. Teach it again, in the panel or with `evseg teach`."
        )
    if earlier and earlier[0].fingerprint != model.fingerprint and earlier[1] != now:
        yield (
            f"{store.path}: has the threshold {now:g}, and not the {earlier[1]:g} of the earlier "
            f"result by {earlier[0].name}, since a threshold fits only its own model."
        )


def _all_decided(result: Path, model: Model) -> Corrections:
    logged = log_of(result).read()
    return Corrections([*logged.lines, *_unlogged_settings(result, logged, model)])


def _unlogged_settings(result: Path, logged: Corrections, model: Model) -> Iterator[Setting]:
    """The tumor bed and the threshold that an earlier release kept outside the log."""
    if BED not in logged.settings and (file := earlier_file(result)).exists():
        yield _setting_from(file, bed=read_earlier(file).as_stored())
    fingerprint, (made_by, threshold) = model.bundle.fingerprint, threshold_of(result) or (None, 0)
    is_chosen = made_by and made_by.fingerprint == fingerprint
    if is_chosen and threshold != model.config.threshold and fingerprint not in logged.settings:
        yield _setting_from(result / ngff.TUMOR / ".zattrs", threshold=threshold, model=fingerprint)


def _setting_from(file: Path, **choice: Any) -> Setting:
    """It is dated in the year 0, so that even a file just copied is older than all logged ones."""
    same_choice = hashlib.sha256(repr(choice).encode()).hexdigest()[:32]
    return Setting(id=same_choice, time=f"0000+{file.stat().st_mtime_ns:020}", **choice)


def _newer_settings(theirs: Corrections, ours: Corrections) -> Iterator[Setting]:
    our_ids, their_ids = ({line.id for line in one.lines} for one in (ours, theirs))
    for topic, setting in theirs.settings.items():
        own = ours.settings.get(topic)
        # A log that holds our setting has gone on from it, whatever the two clocks say.
        is_newer = own is None or own.id in their_ids or setting.time > own.time
        if is_newer and setting.id not in our_ids:
            yield setting


def _own_lesson_again(lines: Sequence[Line], model: Model) -> list[Line]:
    """Only a log's last lesson holds, so this model's is repeated if another model's follows."""
    taught = [(edit.tool, edit.teaching) for edit in Corrections(lines).done if edit.teaching]
    own = [one for one in taught if one[1].lesson.model == model.bundle.fingerprint]
    if not own or own[-1] is taught[-1] or own[-1][1].is_void:
        return []
    return [Entry(action="edit", tool=own[-1][0], teaching=own[-1][1])]


def _for_keeping(content: bytes, unlogged: list[Setting], identity: SlideIdentity | None) -> bytes:
    """A log's own bytes, after the lines that it takes to hold all and to name its slide."""
    first = list(unlogged)
    if identity and not fingerprint_in(Corrections(readable_lines(content))):
        first.append(Setting(id="slide", time="", slide=identity.best_fingerprint))
    return as_bytes(first) + content


def _lies_on(slide: Slide, corrections: Corrections) -> bool:
    """Whether no mark reaches past the slide, which is all that tells of a log with no slide."""
    frame = shapely.box(0, 0, slide.width, slide.height).buffer(_OVERHANG * max(slide.shapes[0]))
    return all(frame.covers(change.area) for change in corrections.changes)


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
