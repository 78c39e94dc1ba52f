"""Finding tissue by words: the statement that a phrase means, and the tissue that it fits."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from napari_evseg.evidence.matching import Candidate, check_phrase, match
from napari_evseg.evidence.wording import OTHER_FEATURES, UNCALIBRATED
from napari_evseg.result import pyramids
from napari_evseg.result.cache import Snapshot, read_cached, write_cached
from napari_evseg.result.errors import Damaged
from napari_evseg.result.evidence import Places
from napari_evseg.result.records.classes import IGNORE, OTHER_CLASS
from napari_evseg.result.records.status import Status
from napari_evseg.result.result import Result
from napari_evseg.result.tissue import percent, sample_cells
from napari_evseg.slides.tissue import TISSUE
from src_models.evseg.evidence.bank import Bank, Statement
from src_models.evseg.evidence.readings import track_record
from src_models.support.stored import Document
from src_models.windows import Box, Floats

MAX_CELLS_A_SIDE = 4096
"""A heat map of a slide over 8 cm long shows every second cell."""
CANNOT_JUDGE = "The model cannot judge that."
TEACH_IT = "You can teach it as a class, with a few dabs."
_CACHE_NAME, _MASK_LEVEL = "statements.json", 2


@dataclass(frozen=True)
class Found:
    """The answer to a phrase on one slide."""

    status: Status
    message: str
    statement: str | None = None
    percent: float | None = None
    """The share of the tissue that it fits. None if that is not known."""
    nearest: list[str] = field(default_factory=list)
    """If the model cannot judge the phrase, the nearest statements that it can."""


class HeatMap(NamedTuple):
    """A statement's confidence over the tissue, and the confidence that counts as a fit."""

    confidence: Floats
    """It is NaN where the statement is not judged."""
    downsample: float
    """The mask's pixels along the side of each of its own."""
    cut: float


class _Percents(Document):
    percents: tuple[float | None, ...]
    snapshot: Snapshot


def is_findable(statement: Statement) -> bool:
    """Whether a statement holds on open tissue, or at least within tumor."""
    return bool((reading := statement.reading) and (reading.cut or reading.tumor_cut))


def candidates_of(bank: Bank) -> tuple[Candidate, ...]:
    return tuple(
        Candidate(
            one.text,
            (one.name, *one.other_names) if one.name else one.other_names,
            is_positive=at < len(bank.positive),
            is_reliable=is_findable(one),
        )
        for at, one in enumerate(bank.statements)
    )


def find(result: Result, phrase: str) -> Found:
    """Answer a phrase with a statement, or else with a class of that name."""
    check_phrase(phrase)
    if result.damage:
        raise Damaged(f"{result.path}: {result.warnings[0]}")
    if not result.provenance.model.has_evidence and (taught := _as_class(result, phrase)):
        return taught
    scorer = result.evidence.scorer()
    places, matched = result.evidence.places(scorer), match(phrase, candidates_of(scorer.bank))
    statement = None if matched.statement is None else scorer.statements[matched.statement]
    text = statement.text if statement else None
    if places and statement and matched.statement is not None and is_findable(statement):
        share = _percents(result, places)[matched.statement]
        return Found(result.status, _answer(result, statement, share), text, share)
    if taught := _as_class(result, phrase):
        return taught
    nearest = [scorer.statements[at].text for at in matched.nearest] if places else []
    if not places:
        why = OTHER_FEATURES if result.provenance.model.encoder else UNCALIBRATED
    elif statement:
        why = f"“{text}” did not prove reliable on held-out cases. {TEACH_IT}"
    else:
        why = matched.hint or TEACH_IT
    return Found(result.status, f"{CANNOT_JUDGE} {why}", text, None, nearest)


def heat_map(result: Result, places: Places, index: int) -> HeatMap:
    """Map the statement that has this index in the bank."""
    cells = places.cells
    step = -(-max(cells.whole.shape) // MAX_CELLS_A_SIDE)
    confidence = np.full(cells.whole.coarsened(step).shape, np.nan, np.float32)
    for box, judged, _ in _judge(result, places):
        kept = judged[-box.top % step :: step, -box.left % step :: step, index]
        top, left = -(-box.top // step), -(-box.left // step)
        confidence[top : top + kept.shape[0], left : left + kept.shape[1]] = kept
    return HeatMap(confidence, cells.pixels * step, float(places.cuts[index]))


def _answer(result: Result, statement: Statement, share: float | None) -> str:
    if share is None:
        return f"“{statement.text}” cannot be judged here, since no tissue has been segmented."
    needs_tumor = not (statement.reading and statement.reading.cut)
    where = "tissue" if result.finished else "tissue that is done"
    where += ", and was sought only within the tumor" if needs_tumor else ""
    record = track_record(statement.reading, is_tumor=needs_tumor)
    return f"“{statement.text}” fits {share:.1f}% of the {where}. {record}"


def _as_class(result: Result, phrase: str) -> Found | None:
    if classes := result.classes:
        for kind in classes.legend:
            if kind.code > OTHER_CLASS.code and kind.name.casefold() == phrase.strip().casefold():
                share = percent(classes.areas_mm2[kind.name], result.tissue_area_mm2)
                message = f"The class {kind.name} is {share or 0:.1f}% of the tissue."
                return Found(result.status, message, None, share)
    return None


def _percents(result: Result, places: Places) -> tuple[float | None, ...]:
    """Return each statement's share of the tissue. They are cached, for a cohort's next search."""
    cached = read_cached(result.path, _CACHE_NAME, _Percents)
    if cached and cached.snapshot.holds(result.path):
        return cached.percents
    snapshot, cuts = Snapshot.of(result.path), places.cuts
    fitting, tissue = np.zeros(len(cuts), int), 0
    for _, confidence, cells in _judge(result, places):
        fitting, tissue = fitting + (confidence >= cuts).sum((0, 1)), tissue + cells
    percents = tuple(percent(count, tissue) for count in fitting.tolist())
    write_cached(result.path, _CACHE_NAME, _Percents(percents=percents, snapshot=snapshot))
    return percents


def _judge(result: Result, places: Places) -> Iterator[tuple[Box, Floats, int]]:
    """Yield boxes of cells, each with the statements' confidences and its cells of counted tissue.

    A confidence is NaN off that tissue, and outside the mask if it was tested only within.
    """
    features, corrections = places.cells.features, result.read_log()
    level = min(_MASK_LEVEL, len(result.shapes) - 1)
    for box in features.boxes():
        confidence = places.confidence(box)
        under = pyramids.cells_under(box, places.cells.pixels, 2**level, result.shapes[level])
        is_tumor = pyramids.pick(lambda part: result.read(pyramids.TUMOR, part, level), *under) > 0
        counts = is_tumor | (
            sample_cells(result.tissue.cells, box, features.cell_microns) == TISSUE
        )
        counts &= ~np.isnan(confidence).all(-1)
        counts &= corrections.draw(box, features.downsample) != IGNORE
        is_judged = counts[..., None] & (is_tumor[..., None] | places.open_reader.is_reliable)
        yield box, np.where(is_judged, confidence, np.float32(np.nan)), int(counts.sum())
