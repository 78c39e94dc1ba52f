"""Taking all that a user has decided about a slide along to another of its results."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import shapely

from napari_evseg.annotations.geometry import area_of
from napari_evseg.result import legacy
from napari_evseg.result.lessons.learner import Learner
from napari_evseg.result.library import find_provenance, is_result_of, read_provenance
from napari_evseg.result.opening import open_store
from napari_evseg.result.records.corrections import (
    Change,
    Corrections,
    Entry,
    Line,
    Setting,
    signed,
)
from napari_evseg.result.records.provenance import ModelIdentity, SlideIdentity
from napari_evseg.result.store.layout import read_derivation
from napari_evseg.result.store.log import as_bytes, keep_beside, log_of, read_kept, readable_lines
from napari_evseg.slides.slide import Slide
from src_models.errors import EvsegError

_OVERHANG = 0.02
"""The share of a slide's size by which a mark traced from the mask may reach past it."""


class TargetModel(NamedTuple):
    """The model of the result that takes the decisions over, with that model's own threshold."""

    identity: ModelIdentity
    threshold: float


def aligned_with_work(
    slide: Slide, out: Path | None, corrections: Path | None, *, overwrite: bool
) -> Slide:
    """Return the slide turned as it was for the work that a run goes on with or takes over."""
    has_work = out and is_result_of(out, slide) and (not overwrite or _has_decisions(out))
    source = out if has_work else corrections
    if source and source.is_file() and (fingerprint := read_kept(source).slide):
        return legacy.aligned(slide, fingerprint)
    if source and is_result_of(source, slide):
        return legacy.aligned(slide, read_provenance(source).slide.best_fingerprint)
    return slide


def corrections_for(slide: Slide, source: Path, model: TargetModel) -> Corrections:
    """Read what is to be taken over, and check that it fits the slide.

    `source` is a result of the slide, or a log that was kept when a result was replaced.
    """
    if made := None if source.is_file() else read_provenance(source):
        theirs, whose = _all_decided(source, model), f" ({made.slide.name})"
    else:
        theirs, whose = read_kept(source), ""
    fingerprint = made.slide.best_fingerprint if made else theirs.slide
    if not (slide.matches(fingerprint) if fingerprint else _lies_on(slide, theirs)):
        raise EvsegError(
            f"{source}: holds the corrections of another slide{whose}. Give those of this slide."
        )
    if fingerprint and legacy.aligned(slide, fingerprint) is not slide:
        raise EvsegError(
            f"{source}: its corrections were drawn on the picture turned another way. "
            "Take them into a new result, which is then turned as they are."
        )
    if made:  # So that the two results are known to be of one slide.
        legacy.recognised(source, made, slide)
    return theirs


def new_log(theirs: Corrections, slide: Slide, model: TargetModel) -> bytes:
    """Return the log of a new result that takes another log's decisions over."""
    return as_bytes(signed(_lines_to_add(theirs, Corrections(), model), slide.fingerprint))


def carry_over(theirs: Corrections, target: Path, model: TargetModel) -> None:
    """Add another log's decisions to that of the result `target`, in one step.

    Doing it again adds only what is new. Where the two disagree, the newer decision holds.
    """
    store = open_store(target)
    with store.log.held():
        if lines := _lines_to_add(theirs, _all_decided(target, model), model):
            store.append_to_log(lines)


def log_to_start_with(older: Path, slide: Slide, model: TargetModel) -> tuple[bytes, str]:
    """Return the log for a result that replaces `older`, and a note if it is not the whole.

    What cannot be taken over is kept beside the result.
    """
    log, identity = log_of(older), None
    lines = readable_lines(content := log.content())
    unlogged = _unlogged_settings(older, Corrections(lines), model)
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
    """Return a result's model and threshold. None if they cannot be read there."""
    with suppress(EvsegError):
        if result:
            return read_provenance(result).model, read_derivation(result).threshold
    return None


def left_behind(
    result: Path, carried: Corrections | None, earlier: tuple[ModelIdentity, float] | None
) -> Iterator[str]:
    """Yield sentences on what did not come along with the marks.

    `earlier` is what `threshold_of` gave for the result that the marks came from.
    """
    store = open_store(result)
    ours, model, now = store.log.read(), store.provenance.model, store.derivation.threshold
    teaching = (carried and carried.teaching) or ours.teaching
    if teaching and not Learner(store).teaching(ours):
        yield (
            f"{result}: has the marks of the earlier result, but not what they taught "
            f"{teaching.lesson.taught_to}. Teach it again, in the panel or with `evseg teach`."
        )
    if earlier and earlier[0].mask_fingerprint != model.mask_fingerprint and earlier[1] != now:
        yield (
            f"{result}: has the threshold {now:g}, and not the {earlier[1]:g} of the earlier "
            f"result by {earlier[0].name}, since a threshold fits only its own model."
        )


def _has_decisions(result: Path) -> bool:
    return bool(log_of(result).content().strip() or legacy.bed_setting(result, Corrections()))


def _all_decided(result: Path, model: TargetModel) -> Corrections:
    logged = log_of(result).read()
    return Corrections([*logged.lines, *_unlogged_settings(result, logged, model)])


def _unlogged_settings(result: Path, logged: Corrections, model: TargetModel) -> list[Setting]:
    made, wanted = find_provenance(result), model.identity.mask_fingerprint
    own = wanted if made and made.model.mask_fingerprint == wanted else None
    return list(legacy.unlogged_settings(result, logged, own, model.threshold))


def _lines_to_add(theirs: Corrections, ours: Corrections, model: TargetModel) -> list[Line]:
    known = [entry.id for entry in ours.entries]
    # An undo means the edit before it, so it only holds in the same history.
    if known == [entry.id for entry in theirs.entries[: ours.revision]]:
        new: list[Line] = list(theirs.entries[ours.revision :])
    else:
        new = list(_merged(theirs, ours))
    if new:
        new += _own_lesson_again([*ours.entries, *new], model)
    return [*new, *_newer_settings(theirs, ours)]


def _newer_settings(theirs: Corrections, ours: Corrections) -> Iterator[Setting]:
    our_ids, their_ids = ({line.id for line in log.lines} for log in (ours, theirs))
    for topic, setting in theirs.settings.items():
        own = ours.settings.get(topic)
        # A log that holds our setting has gone on from it, whatever the two clocks say.
        is_newer = own is None or own.id in their_ids or setting.time > own.time
        if is_newer and setting.id not in our_ids:
            yield setting


def _own_lesson_again(lines: Sequence[Line], model: TargetModel) -> list[Line]:
    """Repeat this model's lesson if another model's follows it, since only the last holds."""
    taught = [(edit.tool, edit.teaching) for edit in Corrections(lines).done if edit.teaching]
    own = [pair for pair in taught if pair[1].lesson.model == model.identity.fingerprint]
    if not own or own[-1] is taught[-1] or own[-1][1].is_void:
        return []
    return [Entry(action="edit", tool=own[-1][0], teaching=own[-1][1])]


def _for_keeping(content: bytes, unlogged: list[Setting], identity: SlideIdentity | None) -> bytes:
    """Return a log's bytes, after the lines that it takes to hold all and to name its slide."""
    first = list(unlogged)
    if identity and not Corrections(readable_lines(content)).slide:
        first.append(Setting(id="slide", time="", slide=identity.best_fingerprint))
    return as_bytes(first) + content


def _lies_on(slide: Slide, corrections: Corrections) -> bool:
    """Whether no mark reaches past the slide, which is all that tells of a log with no slide."""
    frame = shapely.box(0, 0, slide.width, slide.height).buffer(_OVERHANG * max(slide.shapes[0]))
    return all(frame.covers(change.area) for change in corrections.changes)


def _merged(theirs: Corrections, ours: Corrections) -> Iterator[Entry]:
    """Yield their edits that our log lacks. They go on top, so our newer ones are cut out."""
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
