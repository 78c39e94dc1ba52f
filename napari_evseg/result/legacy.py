"""Bringing the results of earlier releases to today's form, so that all other code knows one form.

Format 1, of release 0.1, has no inventory. It knew its slide by sampled bytes, which
de-identifying changes, and it ignored orientation tags. Formats 1 and 2 kept the threshold outside
the log, and format 2 the tumor bed. Each release called its own model `starter`, and
ran only the paper's kind of model.

All this is done in memory, so a read-only result opens too. No file that a release wrote is
changed. Only `evseg/slide.json` may be added, without which the result still opens.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_evseg.result import pyramids
from napari_evseg.result.drawing.composing import Composer
from napari_evseg.result.drawing.painting import coverage_in, painted
from napari_evseg.result.errors import OVERWRITING, RESTORE, Damaged
from napari_evseg.result.features import FeatureMap
from napari_evseg.result.pyramids import REDUCTIONS, chunks_of, halve
from napari_evseg.result.records.corrections import BED, Corrections, Setting
from napari_evseg.result.records.provenance import ModelIdentity, Provenance, SlideIdentity
from napari_evseg.result.records.windows import BLOCK, State, has_outputs
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store, block_name, chunk_name
from napari_evseg.slides.slide import Slide
from napari_evseg.slides.tissue import TISSUE
from src_models.config import MASK_STRIDE
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER, shipped_name
from src_models.support.stored import Document
from src_models.windows import Box, Pixels

SLIDE_FILE = "evseg/slide.json"
BED_FILES = "evseg/bed.json", "evseg/bed-copy.json"
"""Format 2 kept the tumor bed in the first, or in both."""
_DENSE_SHARES = {"starter-1": 0, "starter-2": 0.8}
"""Format 2 did not record them, and format 1 had no dense head."""


class _LearnedIdentity(Document):
    """The content of `evseg/slide.json`: what a format 1 result learnt on meeting its slide."""

    pixel_fingerprint: str
    origin: tuple[int, int]
    notes: tuple[str, ...]

    def added_to(self, provenance: Provenance) -> Provenance:
        slide = provenance.slide.model_copy(update=self.model_dump(exclude={"format_version"}))
        return provenance.model_copy(update={"slide": slide})


def parse_provenance(result: Path, content: object) -> Provenance:
    """Parse the attributes of a result of any format."""
    if isinstance(content, dict):
        content = {key: value for key, value in content.items() if key != "is_first_release"}
    provenance = Provenance.parse(content, result, RESTORE)
    provenance = provenance.model_copy(update={"model": _model_today(provenance)})
    if is_first_format(provenance):
        with suppress(EvsegError):
            return _LearnedIdentity.read(result / SLIDE_FILE, "").added_to(provenance)
    elif provenance.software == "napari-evseg 0.1.0":  # The second release kept that number.
        return provenance.model_copy(update={"software": "napari-evseg 0.2.0"})
    return provenance


def _model_today(provenance: Provenance) -> ModelIdentity:
    """Return a result's model with the name that it has now, and with all its outputs stated."""
    model = provenance.model
    if not model.output_side:
        side = provenance.settings.window // MASK_STRIDE
        features = model.fingerprint if model.feature_side else ""
        model = model.model_copy(update={"output_side": side, "feature_identity": features})
    if model.source == STARTER and (shipped := shipped_name(model.mask_fingerprint)):
        name = model.name.replace(STARTER, shipped, 1)
        model = model.model_copy(update={"name": name, "source": shipped})
    if model.dense_share is None:
        share = 0 if is_first_format(provenance) else _DENSE_SHARES.get(model.source)
        model = model.model_copy(update={"dense_share": share})
    return model


def is_first_format(provenance: Provenance) -> bool:
    return provenance.format_version == 1


def recognised(result: Path, provenance: Provenance, slide: Slide) -> Provenance:
    """Give a result the pixel fingerprint of its slide if it has none, and store that if it can."""
    if provenance.slide.pixel_fingerprint:
        return provenance
    slide = aligned(slide, provenance.slide.fingerprint)
    notes = tuple(slide.notes)
    if misread := misreading(provenance, slide):
        warning = f"The result was made from a misread picture: {misread}."
        notes = (f"{warning} Segment the slide again and replace this result {OVERWRITING}.",)
    learned = _LearnedIdentity(
        pixel_fingerprint=slide.fingerprint, origin=slide.origin_level0, notes=notes
    )
    if is_first_format(provenance):
        with suppress(OSError):
            learned.write(result / SLIDE_FILE)
    return learned.added_to(provenance)


def misreading(provenance: Provenance, slide: Slide) -> str:
    """Say what the release that made a result got wrong about its picture. Empty if nothing."""
    return slide.misread_at_first if is_first_format(provenance) else ""


def aligned(slide: Slide, fingerprint: str) -> Slide:
    """Return the slide turned as it was when it had this fingerprint, or itself if it still is.

    Results and logs that descend from format 1 keep a picture as it is stored, whatever its
    orientation tag says.
    """
    return slide.in_frame_of(fingerprint)


def give_resolution(slide: Slide, identity: SlideIdentity) -> None:
    """Give a slide the pixel size of its result, for which it may have lain sideways."""
    slide.pixel_size = identity.pixel_size
    if aligned(slide, identity.best_fingerprint).pixel_size != identity.pixel_size:
        slide.pixel_size = identity.mpp_x, identity.mpp_y


def bed_setting(result: Path, logged: Corrections) -> Setting | None:
    """Return the tumor bed that holds: the log's last, or else the one in format 2's own file."""
    if BED in logged.settings:
        return logged.settings[BED]
    if not (files := [result / name for name in BED_FILES if (result / name).exists()]):
        return None
    for file in files:
        with suppress(OSError, ValueError):
            if isinstance(bed := json.loads(file.read_bytes()), dict):
                return _setting_from(file, bed=bed)
    raise Damaged(
        f"{files[0]}: cannot be read. Restore it from a copy, or delete it and any "
        f"{BED_FILES[1]} to go back to the automatic tumor bed."
    )


def unlogged_settings(
    result: Path, logged: Corrections, model: str | None, usual_threshold: float
) -> Iterator[Setting]:
    """Yield the tumor bed and the threshold that an earlier release kept outside the log.

    `model` is the fingerprint of the result's model, or None to leave the threshold out.
    """
    if BED not in logged.settings and (bed := bed_setting(result, logged)):
        yield bed
    if model and model not in logged.settings:
        with suppress(Damaged):
            if (threshold := layout.read_derivation(result).threshold) != usual_threshold:
                yield _setting_from(result / layout.DERIVATION, threshold=threshold, model=model)


def _setting_from(file: Path, **choice: Any) -> Setting:
    """Make a line dated in the year 0, so that even a fresh copy is older than all logged ones."""
    same_choice = hashlib.sha256(repr(choice).encode()).hexdigest()[:32]
    return Setting(id=same_choice, time=f"0000+{file.stat().st_mtime_ns:020}", **choice)


def infer_inventory(store: Store, present: set[str]) -> None:
    """Tell the inventory which chunks are missing, where it has no complete list of its own.

    That is so in format 1, in format 2 after a crash, and wherever the list itself is lost. A
    chunk is missing if it is not `present`, though the other records call for more than zeros.
    """
    inventory = store.inventory
    inventory.implied = frozenset()
    for search in (_called_for, _painted, _composed, _coarsened):
        found: set[str] = set()
        with suppress(Damaged):  # What this search needs is itself reported as lost.
            found.update(search(store, present))
        inventory.implied |= found - present


def _called_for(store: Store, present: set[str]) -> Iterator[str]:
    """Yield the chunks of `evseg/` that the others call for."""
    if store.provenance.model.has_evidence:
        yield from (f"{layout.POSITIVE}/0/0", f"{layout.NEGATIVE}/0/0")
    if store.derivation.whole and any(name.startswith(pyramids.COVERAGE) for name in present):
        yield layout.STATES_CHUNK
    states, provenance = _states(store, present), store.provenance
    ran = has_outputs(states)
    yield from (block_name(b) for b in store.grid.windows.cut(BLOCK, BLOCK) if ran[b.slices].any())
    if provenance.model.feature_side:
        yield from FeatureMap(store).chunks(states)
    if provenance.model.knows_familiarity and ran.any():
        yield f"{layout.FAMILIARITY}/0/0/0"
    if ran.any() or (store.read(layout.CELLS) == TISSUE).any():
        yield f"{layout.TISSUE}/0/0"
    # Without tissue detection glass has a density of 1, and what could not be surveyed has any.
    least = 0 if provenance.settings.detect_tissue else 1
    if ((store.read(layout.TISSUE) > least) & (states != State.UNREADABLE)).any():
        yield f"{layout.CELLS}/0/0"


def _states(store: Store, present: set[str]) -> Pixels:
    if layout.STATES_CHUNK in present:
        with suppress(Damaged):
            return store.read_states()
    return store.recorded_states()


def _painted(store: Store, present: set[str]) -> Iterator[str]:
    """Yield the chunks of level 0 that the states call for. States are saved after the pixels."""
    states = store.read_states()
    for name, box in _absent(store, present, pyramids.COVERAGE):
        is_begun = (states[store.grid.touching(box).slices] != State.PENDING).any()
        if is_begun and coverage_in(store, states, box).any():
            yield name
    # Another machine may round the faintest probability to 0.
    for pyramid, least in ((pyramids.PROBABILITY, 2), (pyramids.MODEL_CLASSES, 1)):
        if pyramid in layout.painted_names(store.provenance):
            for name, box in _absent(store, present, pyramid):
                is_run = has_outputs(states[store.grid.touching(box).slices]).any()
                if is_run and painted(store, states, box)[0][pyramid].max() >= least:
                    yield name


def _composed(store: Store, present: set[str]) -> Iterator[str]:
    """Yield the chunks of the mask and of the classes that must hold a label."""
    if not (shown := store.derivation).whole or shown.awaits_lesson:  # All is drawn again.
        return
    corrections = store.log.read().at_revision(shown.corrections_revision)
    composer = Composer(store, shown.threshold, corrections)
    for pyramid in layout.label_names(bool(shown.legend)):
        for name, box in _absent(store, present, pyramid):
            if composer.may_hold_labels(box):
                tumor, classes, _ = composer.compose(box, with_classes=pyramid != pyramids.TUMOR)
                if (tumor if classes is None else classes).any():
                    yield name


def _coarsened(store: Store, present: set[str]) -> Iterator[str]:
    """Yield the chunks of coarse levels whose sources hold more than zeros."""
    shown = store.derivation
    for pyramid in (
        layout.pyramid_names(store.provenance, bool(shown.legend)) if shown.whole else ()
    ):
        for level in range(1, len(store.shapes)):
            for name, box in _absent(store, present, pyramid, level):
                finer = box.scaled(2) & Box(0, 0, *store.shapes[level - 1])
                if any(chunk_name(pyramid, b, level - 1) in present for b in chunks_of(finer)):
                    values = store.read_pixels(pyramid, finer, level - 1)
                    if halve(values, REDUCTIONS[pyramid]).any():
                        yield name


def _absent(
    store: Store, present: set[str], pyramid: str, level: int = 0
) -> Iterator[tuple[str, Box]]:
    """Yield the name and the box of each chunk of a level that has no file."""
    for box in chunks_of(Box(0, 0, *store.shapes[level])):
        if (name := chunk_name(pyramid, box, level)) not in present:
            yield name, box
