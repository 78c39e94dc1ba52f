"""Scoring a result, or a folder of results, against a person's outlines."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from napari_evseg.annotations.class_names import ClassChoice
from napari_evseg.annotations.contents import AnnotationFile, ShapeNames, counted, listed
from napari_evseg.annotations.files import SUFFIXES
from napari_evseg.cohort.entries import SlideEntry, entries_in
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.exports.methods import model_sentences
from napari_evseg.measurements.agreement import Agreement, ScoredSlide, why_not_scored
from napari_evseg.measurements.bed import mask_of
from napari_evseg.measurements.plots import check_plot_target, write_plots
from napari_evseg.measurements.reference import (
    class_names_in,
    read_outline_files,
    reference_from,
    save_reference,
    stored_reference,
)
from napari_evseg.measurements.scoring import Score, score_mask
from napari_evseg.result.errors import ReadOnly
from napari_evseg.result.library import is_result, read_provenance
from napari_evseg.result.result import open_result
from src_models.errors import EvsegError, option
from src_models.support.outputs import Outputs
from src_models.support.progress import Steps, named, staged
from src_models.support.spreadsheet import keyword

_PATIENT_COLUMNS = "patient", "patient id", "case", "case id"


@dataclass(frozen=True)
class OutlineRequest:
    """Which outlines to score against, and how to read them."""

    path: Path | None
    """A file, or a folder of files that are named after the slides. None takes the stored ones."""
    classes: ClassChoice
    rest_is_background: bool = False
    save: bool = True


@dataclass
class Evaluation:
    """The slides that were scored, and why each of the others was not."""

    slides: list[ScoredSlide] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """A message for each slide whose outlines gave no score."""
    notes: list[str] = field(default_factory=list)
    models: dict[str, None] = field(default_factory=dict)
    """The sentences that name each model, once."""

    @property
    def agreement(self) -> Agreement:
        return Agreement(self.slides)

    @property
    def warnings(self) -> list[str]:
        found = [*self.notes, *self.agreement.warnings()]
        if not any(slide.score.final.extra + slide.score.final.neither for slide in self.slides):
            found.append(
                "Dice and precision need other tissue too. If all else is free of tumor, give "
                f"{option('unannotated', 'background')}."
            )
        return found

    def methods(self) -> str:
        return " ".join([*self.models, *self.agreement.method_sentences()])

    def as_json(self) -> dict[str, Any]:
        """Return what `evseg evaluate --json` prints."""
        slides = [
            {"slide": slide.name, "patient": slide.patient or None}
            | Agreement([slide]).as_json()
            | {"marks": [mark.model_dump() for mark in slide.score.marks]}
            for slide in self.slides
        ]
        said = {"not_scored": self.failures, "warnings": self.warnings, "methods": self.methods()}
        return self.agreement.as_json() | {"slides": slides} | said


def patient_in(columns: Mapping[str, str]) -> str:
    """Return the patient that the user's columns name, or an empty text."""
    cells = {keyword(column).replace("_", " "): cell.strip() for column, cell in columns.items()}
    return next(filter(None, map(cells.get, _PATIENT_COLUMNS)), "")


def holds_results(path: Path) -> bool:
    """Whether a path is a result or a folder of them, and no folder of patches."""
    if is_result(path) or not path.is_dir():
        return is_result(path)
    has_patches = any(any(path.glob(pattern)) for pattern in ("patches.csv", "image", "*/image"))
    return not has_patches and CohortFolder(path).has_slides


def evaluate(
    target: Path, request: OutlineRequest, plot: Path | None, overwrite: bool
) -> Steps[Evaluation]:
    """Score each slide that has outlines. If none gives a score, that is an error."""
    if plot:
        check_plot_target(plot, Outputs(overwrite))
    if not holds_results(target):
        raise EvsegError(f"{target}: is no result, and no folder of results. Check the path.")
    if not request.path and (request.rest_is_background or any(astuple(request.classes))):
        raise EvsegError(f"{target}: those options say how to read {option('outlines')}. Give it.")
    if is_result(target):
        made = read_provenance(target)
        entries = [SlideEntry(made.slide.name, results=[target], provenance=made)]
    else:
        entries = entries_in(target)
    done = Evaluation()
    paired = _paired(entries, request.path, done) if request.path else [[]] * len(entries)
    _check_classes(zip(entries, paired, strict=True), request)
    passed_over: dict[str, list[str]] = defaultdict(list)
    for entry, paths in zip(entries, paired, strict=True):
        try:
            if reason := (yield from named(entry.name, _add(entry, paths, request, done))):
                passed_over[reason].append(entry.name)
        except EvsegError as error:
            done.failures.append(str(error))
    for reason, names in passed_over.items():
        done.notes.append(f"{reason}: {counted(len(names), 'slide{s}')} ({listed(names)}).")
    if not done.slides:
        hint = f"Give {option('outlines')} whose files are named after the slides."
        nothing = " ".join([f"{target}: nothing was scored.", *done.notes, hint])
        raise EvsegError(" ".join(done.failures[:5]) or nothing)
    if plot:
        write_plots(done.agreement.plots(), plot, Outputs(overwrite))
    return done


def _add(
    entry: SlideEntry, paths: list[Path], request: OutlineRequest, done: Evaluation
) -> Steps[str]:
    """Score one slide, or return why it is passed over."""
    if not entry.results or entry.failure:
        return "Not segmented, and so not scored"
    result = open_result(entry.results[0])
    reference, notes = stored_reference(result), list[str]()
    if request.path and not paths and reference:
        return "With no file here, though reports still score the outlines given earlier"
    if paths:
        files = _read(entry, paths)
        reference, notes = reference_from(files, request.classes, request.rest_is_background)
    if not reference:
        return "With no outlines"
    mask = mask_of(result)
    if result.damage:
        raise EvsegError(f"{result.path}: {result.warnings[0]}")
    score: Score = yield from staged("Scoring", score_mask(result, mask, reference))
    if reason := why_not_scored(score):
        raise EvsegError(f"{paths[0] if paths else result.path}: gives no score. {reason}")
    done.notes += notes
    try:
        if request.save:
            save_reference(result, reference)
    except ReadOnly:
        done.notes.append(f"{result.path}: is read-only, so its reports will not have the score.")
    if entry.review and entry.review.verdict == "fail":
        return "Failed review, and so left out as in the table"
    done.slides.append(ScoredSlide(entry.name, patient_in(entry.columns), score))
    done.models[" ".join(model_sentences(result.provenance.model))] = None
    return ""


def _read(entry: SlideEntry, paths: list[Path]) -> list[AnnotationFile]:
    return read_outline_files(paths, read_provenance(entry.results[0]).slide, entry.results[0])


def _check_classes(pairs: Iterable[tuple[SlideEntry, list[Path]]], request: OutlineRequest) -> None:
    """Refuse unknown classes before any slide is scored. A class may be missing from some files."""
    names = set[ShapeNames]()
    for entry, paths in pairs:
        try:
            names |= class_names_in(_read(entry, paths)) if paths and entry.results else set()
        except EvsegError:  # It is told in its slide's turn.
            continue
    if names:
        request.classes.check(names, request.path)


def _paired(entries: Sequence[SlideEntry], outlines: Path, done: Evaluation) -> list[list[Path]]:
    """Give each slide the files that have its name, or its result's."""
    if not outlines.is_dir():
        if len(entries) == 1:
            return [[outlines]]
        if not outlines.exists():
            raise EvsegError(f"{outlines}: does not exist. Check the path.")
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(outlines.rglob("*")) if outlines.is_dir() else [outlines]:
        suffix = next((end for end in SUFFIXES if file.name.lower().endswith(end)), "")
        if suffix and not file.name.startswith(".") and not any(map(is_result, file.parents[:3])):
            by_stem[keyword(file.name[: -len(suffix)])].append(file)
    stems = [_stems(entry) & by_stem.keys() for entry in entries]
    claims = Counter(stem for own in stems for stem in own)
    for stem, files in by_stem.items():
        if claims[stem] > 1 or (claims[stem] and len({file.parent for file in files}) > 1):
            claims[stem] = -1
            done.failures.append(
                f"{files[0]}: several slides or files have that name. Keep one file for each "
                "slide, and name it after the slide's result."
            )
    if len(entries) > 1 and (lone := [by_stem[s][0].name for s in by_stem if not claims[s]]):
        done.notes.append(
            f"Named after no slide: {counted(len(lone), 'file{s}')} ({listed(lone)})."
        )
    return [[file for s in sorted(own) if claims[s] == 1 for file in by_stem[s]] for own in stems]


def _stems(entry: SlideEntry) -> set[str]:
    names = [path.name.removesuffix(".zarr") for path in entry.results[:1]]
    names += [] if entry.scene else [entry.name, Path(entry.name).stem]
    return {keyword(stem) for name in names for stem in (name, name.removesuffix(".ome"))}
