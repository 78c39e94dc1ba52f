"""Making the result that a run writes to, or checking that it may go on with one."""

from __future__ import annotations

import tempfile
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_evseg.engine.carrying import fingerprint_in, log_to_start_with
from napari_evseg.engine.planning import tissue_by_window
from napari_evseg.measurements.bed import earlier_file
from napari_evseg.result.damage import STATES_CHUNK, mend, states_by_records
from napari_evseg.result.errors import OVERWRITING, RESTORE, Busy, Damaged
from napari_evseg.result.features import FeatureMap
from napari_evseg.result.files import replacing_result
from napari_evseg.result.inventory import is_chunk
from napari_evseg.result.legacy import recognise
from napari_evseg.result.library import is_result_of
from napari_evseg.result.log import log_of, read_kept
from napari_evseg.result.painting import paint
from napari_evseg.result.provenance import ModelIdentity, Provenance, Settings, SlideIdentity
from napari_evseg.result.result import open_result
from napari_evseg.result.store import layout
from napari_evseg.result.store.creating import create_result, write_bank, write_whole
from napari_evseg.result.store.layout import BLOCK, State, has_outputs
from napari_evseg.result.store.store import Store, is_result, read_provenance
from napari_evseg.result.warnings import parts_of
from napari_evseg.slides.identity import place_on_glass
from napari_evseg.slides.slide import ResampledSlide, Slide
from napari_evseg.slides.tissue import blurred_percent, detect_tissue
from src_models.errors import EvsegError, writing
from src_models.support.progress import Progress, Steps, staged
from src_models.support.release import SOFTWARE
from src_models.support.stored import clear_dead_drafts
from src_models.windows import Box, Pixels

if TYPE_CHECKING:
    from src_models.evseg.inference.model import Model

# Making the result that a run writes to, or checking that it may go on with one.

MAX_SIDE_MM = 300


def check_output(out: Path) -> None:
    """Fail before any slow work if the result cannot go there."""
    with writing(out):
        clear_dead_drafts(out)
        if out.exists() and not is_result(out) and (out.is_file() or any(out.iterdir())):
            raise EvsegError(
                f"{out}: exists and is not a result, so it is never replaced. "
                "Choose another path (--out)."
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out if out.exists() else out.parent).close()


def in_frame_for(slide: Slide, out: Path, corrections: Path | None, *, overwrite: bool) -> Slide:
    """The slide, turned as it was for the work that this run goes on with or takes over.

    The first release ignored orientation tags, so its results and their edits keep that frame.
    """
    has_work = is_result_of(out, slide) and (
        not overwrite or log_of(out).content().strip() or earlier_file(out).exists()
    )
    source = out if has_work else corrections
    if source and source.is_file() and (fingerprint := fingerprint_in(read_kept(source))):
        return slide.in_frame_of(fingerprint)
    if source and is_result_of(source, slide):
        return read_provenance(source).slide.in_own_frame(slide)
    return slide


def prepare_result(
    image: ResampledSlide, model: Model, out: Path, *, overwrite: bool, detect: bool
) -> Steps[None]:
    """Make the empty result at `out`, or check that the one there is of the same work."""
    if max(image.height, image.width) * model.mpp > MAX_SIDE_MM * 1000:
        raise EvsegError(
            f"{image.slide.path}: at {image.slide.mpp:g} microns per pixel it would be over "
            f"{MAX_SIDE_MM} mm long. Give the right resolution (--mpp, or mpp= in Python)."
        )
    check_output(out)
    provenance = provenance_for(image, model, detect)
    goes_on = is_result(out) and not overwrite
    if goes_on:
        _check_same_work(out, provenance, image.slide)
    if not goes_on or open_result(out).status != "complete":
        yield from staged("Building a pyramid", image.slide.tiles.prepare())
    if goes_on:
        return

    tissue, cells = yield from find_tissue(image, provenance)
    blurred = blurred_percent(image.slide, cells)
    provenance = provenance.model_copy(update={"blurred_percent": blurred})
    if (replaces := is_result(out)) and not overwrite:
        raise Busy(f"{out}: another program has just begun it. Run again when that ends.")
    with writing(out), replacing_result(out) if replaces else nullcontext():
        log, note = log_to_start_with(out, image.slide, model) if replaces else (b"", "")
        threshold, scorer = model.config.threshold, model.scorer
        create_result(out, provenance, threshold, tissue, cells, scorer, log, overwrite=replaces)
    if note:
        yield Progress("Finding tissue", 1, note=note)


def find_tissue(image: ResampledSlide, provenance: Provenance) -> Steps[tuple[Pixels, Pixels]]:
    """Each window's density of tissue, and the tissue map."""
    grid, settings = provenance.grid, provenance.settings
    found = yield from staged("Finding tissue", detect_tissue(image.slide))
    tissue = tissue_by_window(found.density, grid, settings.mpp)
    if not settings.detect_tissue:
        scanned = grid.touching(image.from_level0(image.slide.reader.bounds)).slices
        tissue[scanned] = np.maximum(tissue[scanned], 1)
    return tissue, found.kinds


def _check_same_work(out: Path, wanted: Provenance, slide: Slide) -> None:
    stored = read_provenance(out)
    difference = stored.difference(wanted)
    if stored.is_first_release and stored.slide.matches(slide):
        if not stored.slide.pixel_fingerprint:
            recognise(out, slide)
        if misread := slide.misread_at_first:
            difference = f"a misread picture ({misread})"
    if difference:
        raise EvsegError(
            f"{out}: was made with {difference}. "
            f"Choose another path (--out), or replace it {OVERWRITING}."
        )


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def provenance_for(image: ResampledSlide, model: Model, detect: bool) -> Provenance:
    """What a result of this slide and model would record, if it were made now."""
    slide, config = image.slide, model.config
    mpp_y, mpp_x = slide.known_pixel_size()
    return Provenance(
        slide=SlideIdentity(
            path=str(slide.path).encode(errors="replace").decode(),
            fingerprint=slide.fingerprint,
            pixel_fingerprint=slide.fingerprint,
            first_fingerprint=slide.first_fingerprint if slide.orientation == 1 else None,
            height=slide.height,
            width=slide.width,
            mpp_y=mpp_y,
            mpp_x=mpp_x,
            origin=slide.origin_level0,
            scene=slide.series,
            notes=tuple(slide.notes),
            is_example=slide.is_example,
            on_glass_nm=place_on_glass(slide.path),
        ),
        model=ModelIdentity(
            name=model.bundle.name,
            source=model.bundle.source,
            text_encoder=config.encoder.pinned_text,
            fingerprint=model.bundle.fingerprint,
            text_width=model.scorer.positive.shape[1],
            bank_temperature=config.architecture.bank_temperature,
            grounded=config.grounded,
            feature_side=config.feature_side,
            knows_familiarity=config.knows_familiarity,
        ),
        settings=Settings(
            mpp=model.mpp,
            window=model.window,
            stride=model.stride,
            blending=config.blending,
            detect_tissue=detect,
        ),
        height=image.height,
        width=image.width,
        keeps_to_tissue=detect,
        created=timestamp(),
        software=SOFTWARE,
    )


# Making again what a result has lost for good, which takes its slide and its model.


def restore(store: Store, image: ResampledSlide, model: Model) -> Steps[None]:
    """Make again what a result has lost for good, before a run goes on with it.

    Windows whose outputs are lost become pending, so that the run does them again.
    """
    lost = mend(store, thorough=True).lost
    if not lost:
        return
    note = f"{store.path}: had lost files of {', '.join(parts_of(lost))}. They are made again."
    yield Progress("Mending", note=note)

    def lost_in(*arrays: str) -> list[str]:
        return [name for name in lost if name.startswith(arrays)]

    if lost_in(layout.BANK):
        write_bank(store.group(""), model.scorer)
    if lost_in(layout.CELLS, layout.TISSUE):
        found = yield from find_tissue(image, store.provenance)
        for name, values in zip((layout.TISSUE, layout.CELLS), found, strict=True):
            if lost_in(name):
                write_whole(store.group(""), name, values)
    for name in filter(is_chunk, lost_in(layout.WINDOWS)):
        store.discard(name)
    for name in filter(is_chunk, lost_in(layout.FEATURES)):
        _forget_features(store, name)
    if lost_in(layout.WINDOWS, layout.FEATURES, layout.STATES):
        states = states_by_records(store)
        if STATES_CHUNK not in lost:  # Glass outside a chosen region stays not looked at.
            was_pending = store.read(store.states) == State.PENDING
            states[was_pending & (states == State.GLASS)] = State.PENDING
        store.states[:] = states
    if lost := mend(store).lost:
        raise Damaged(f"{store.path}: is damaged in {', '.join(parts_of(lost))}. {RESTORE}")
    paint(store, store.read(store.states), [store.grid.windows])


def _forget_features(store: Store, chunk: str) -> None:
    """Give up a lost chunk of features, and the records of the windows that wrote it."""
    features, (row, column, _) = FeatureMap(store), map(int, chunk.split("/")[-3:])
    cells = Box.cell(row, column).scaled(layout.FEATURE_CHUNK) & Box(0, 0, *features.shape)
    for windows in features.windows_of(cells).cut(BLOCK, BLOCK):
        if has_outputs(store.read_windows(windows)["state"]).any():
            store.write_windows(windows, np.zeros(windows.shape, store.record_type))
    store.discard(chunk)
