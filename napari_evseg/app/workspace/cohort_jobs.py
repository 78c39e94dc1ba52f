"""Slow work on a whole cohort, one job at a time: segmenting, teaching and exporting."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from psygnal import Signal

from napari_evseg.annotations.contents import counted
from napari_evseg.app.worker.client import Worker
from napari_evseg.app.worker.messages import Event, SegmentCohort
from napari_evseg.app.workspace.cohort_cards import TOPICS, Cards
from napari_evseg.app.workspace.on_screen import OnScreen, Question
from napari_evseg.app.workspace.runs import trust_question
from napari_evseg.cohort.cohort import Cohort
from napari_evseg.cohort.comparison import comparison_summary
from napari_evseg.cohort.exporting import ExportedCohort, export_cohort
from napari_evseg.cohort.rows import CohortRow
from napari_evseg.cohort.running import SlideFailed, SlideFinished, SlideProgress
from napari_evseg.cohort.settings import RunSettings
from napari_evseg.exports.export import Options
from napari_evseg.result.records.provenance import Provenance
from napari_evseg.result.records.status import Status
from napari_evseg.teaching.job import TeachingJob
from src_models.errors import EvsegError
from src_models.interface import ModelRequest, ModelSource
from src_models.support.outputs import InTheWay, Outputs
from src_models.support.progress import Progress, Steps, outcome
from src_models.support.trust import NeedsTrust

T = TypeVar("T")
TOPIC = "cohort's job"
_DONE = Status.COMPLETE, Status.NO_TISSUE


class Jobs:
    """Starts, follows and stops the one job that the open cohort may have."""

    changed = Signal()
    exported = Signal(Path)

    def __init__(self, screen: OnScreen, cards: Cards) -> None:
        self._screen, self._cards = screen, cards
        self.progress: Progress | None = None
        """None while there is no job."""
        self._taught: TeachingJob | None = None
        """The last Teach all, until it is undone."""
        self._is_stopping = False
        self._cancel: Callable[[], None] = lambda: None

    @property
    def left_to_do(self) -> list[CohortRow]:
        return [row for row in self._rows() if row.status not in _DONE]

    @property
    def model(self) -> str:
        """The name of the model that most slides have had, which the rest get too."""
        used = Counter(made.model.name for made in self._provenances())
        return used.most_common(1)[0][0] if used else self._screen.choices.model

    @property
    def by_other_models(self) -> list[CohortRow]:
        """The `_changeable` slides whose result is not by the model of the Segment step."""
        has_chosen = self._screen.choices.has_chosen
        rows = [row for row in self._changeable() if row.slide_path]
        return [
            row
            for row in rows
            if row.numbers and row.provenance and not has_chosen(row.provenance.model.as_source)
        ]

    @property
    def can_undo_teaching(self) -> bool:
        return bool(self._taught and self._taught.paths[0].parent == self._cards.folder)

    def segment_all(self, fallback_mpp: float | None = None) -> None:
        request = self._screen.choices.request
        if self._provenances():  # With no model named, the cohort goes on with its own.
            request = ModelRequest(ModelSource(), request.device)
        self._segment(self.left_to_do, request, fallback_mpp)

    def segment_again(self, fallback_mpp: float | None = None) -> None:
        request, again = self._screen.choices.request, self.by_other_models
        name = Path(request.source.location).name
        text = (
            f"Segment {counted(len(again), 'slide{s}')} of those shown again with "
            f"{name}? Slides that passed review are spared. The new results take your "
            "marks over, and need a new review. The old ones are kept: to go back, do this again "
            "with the old model."
        )
        if any(row.lesson for row in again):
            text += " Lessons are not taken over."
        shown = set(self._cards.shown)
        rows = [*again, *(row for row in self.left_to_do if row.key in shown)]
        start = partial(self._segment, rows, request, fallback_mpp, again=True)
        self._screen.ask(Question(text, "Segment again", start))

    def export(self, out: Path, formats: Sequence[str], overwrite: bool = False) -> None:
        def work() -> Steps[ExportedCohort | InTheWay]:
            options = Options(outputs=Outputs(overwrite))
            try:
                return (yield from export_cohort(cohort, out, formats, options, lambda _: None))
            except InTheWay as refusal:
                return refusal

        def done(exported: ExportedCohort | InTheWay) -> None:
            if isinstance(exported, InTheWay):
                replace = partial(self.export, out, formats, overwrite=True)
                self._screen.ask(Question(exported.question, "Replace", replace))
                return
            failed = f" Slides that have failed: {exported.failed}." if exported.failed else ""
            text = f"The table, the report and the methods are in {out}.{failed}"
            self._screen.say(text, is_alert=bool(failed))
            self.exported.emit(out)

        cohort = Cohort(self._cards.folder)
        self._run_steps("Exporting", work(), done)

    def teach_all(self, lesson: Path) -> None:
        """Offer to apply a saved lesson to the current results of the `_changeable` slides."""
        rows = [row for row in self._changeable() if row.status is not Status.NO_TISSUE]
        rows = [row for row in rows if row.result and not row.has_failed]
        if not (paths := [row.result for row in rows if row.result]):
            raise EvsegError("Each slide that is shown has passed review, or has no mask to teach.")
        job = TeachingJob(paths, lesson=lesson)
        passed = len(self._cards.shown) - len(self._changeable())

        def start() -> None:
            if self.progress:
                return
            self._taught = job
            self._teach(job, lambda slides: f"{lesson.name} now shapes {slides}.")

        text = f"Apply {lesson.name} to the slides shown? {job.forecast(passed)}"
        self._screen.ask(Question(text, "Teach", start))

    def undo_teaching(self) -> None:
        """Take the last Teach all back, but not what a slide has been taught since."""
        if self._taught:
            job, self._taught = self._taught, None
            self._teach(job.undoing(), lambda slides: f"Teach all is undone on {slides}.")

    def stop(self) -> None:
        if self.progress:
            self._show(Progress("Stopping"))
            self._is_stopping = True
            self._cancel()

    def _changeable(self) -> list[CohortRow]:
        """Return the slides that are shown and have not passed review."""
        cards = filter(None, map(self._cards.by_key.get, self._cards.shown))
        return [card.row for card in cards if not card.may_have_passed]

    def _teach(self, job: TeachingJob, told: Callable[[str], str]) -> None:
        """Run a job of teaching. `told` makes the closing words from the number of slides."""
        total = len(job.paths)

        def work() -> Steps[list[str]]:
            errors = []
            for done, taught in enumerate(job.outcomes(), 1):
                if taught.error:
                    errors.append(taught.error)
                yield Progress(f"{done} of {total}", done / total)
            return errors

        def done(errors: list[str]) -> None:
            text = told(counted(total - len(errors), "slide{s}"))
            failed = f" {len(errors):,} could not be taught. {errors[0]}" if errors else ""
            self._screen.say(text + failed, is_alert=bool(errors))

        paths = set(job.paths)
        self._cards.outdate(
            [key for key, card in self._cards.by_key.items() if card.row.result in paths]
        )
        self._run_steps("Teaching", work(), done)

    def _rows(self) -> list[CohortRow]:
        cards = self._cards.by_key.values()
        return [card.row for card in cards if card.row.slide_path and not card.is_measuring]

    def _provenances(self) -> list[Provenance]:
        return [row.provenance for row in self._rows() if row.provenance and row.numbers]

    def _segment(
        self,
        rows: list[CohortRow],
        model: ModelRequest,
        fallback_mpp: float | None,
        again: bool = False,
    ) -> None:
        if self.progress:
            return
        choices, keys = self._screen.choices, list(dict.fromkeys(row.key for row in rows))
        skips = Counter(made.settings.detect_tissue for made in self._provenances())
        detect_tissue = skips.most_common(1)[0][0] if skips else choices.detect_tissue
        settings = RunSettings(model, detect_tissue=detect_tissue, fallback_mpp=fallback_mpp)
        # A process of its own leaves the window's one free for the slide on screen.
        worker, ended, notes = Worker("cohort"), Counter[type](), dict[str, None]()
        request = worker.request(SegmentCohort(self._cards.folder, keys, settings))
        began = time.monotonic()

        def hear(event: Event) -> None:
            if isinstance(event, SlideProgress):
                count, progress = ended.total(), event.progress
                notes[progress.note] = None
                stage = f"Slide {min(count + 1, len(keys)):,} of {len(keys):,}"
                share = progress.fraction if progress.stage == "Segmenting" else None
                done = min(1, (count + (share or 0)) / len(keys))
                left = (time.monotonic() - began) * (1 / done - 1) if count else None
                self._show(Progress(stage, done, left))
            elif isinstance(event, SlideFinished | SlideFailed):
                ended[type(event)] += 1
                self._cards.reload_soon()

        def work() -> NeedsTrust | None:
            try:
                return request.follow(lambda event: self._screen.tasks.post(partial(hear, event)))
            except NeedsTrust as refusal:
                return refusal
            finally:
                worker.close()

        def done(untrusted: NeedsTrust | None) -> None:
            if untrusted:
                start = partial(self._segment, rows, model, fallback_mpp, again)
                self._screen.ask(trust_question(untrusted, start))
                return
            count = ended[SlideFailed]
            failed = (
                f" {count:,} failed, and {'are' if count > 1 else 'is'} listed first."
                if count
                else ""
            )
            ending = " Segment all goes on from here." if self._is_stopping else ""
            text = f"{counted(ended[SlideFinished], 'slide{s}')} segmented.{failed}{ending}"
            tell = partial(self._tell_end, text, [] if again else list(notes))
            self._screen.tasks.post(partial(self._screen.tasks.after, (*TOPICS, "open"), tell))

        self._run("Starting the model", work, done)
        self._cancel = request.cancel
        self._screen.say("Segmenting in the background. You can review each slide that is done.")

    def _tell_end(self, text: str, notes: list[str]) -> None:
        compared = [card.comparison for card in self._cards.by_key.values() if card.comparison]
        self._screen.say(" ".join(filter(None, [text, *notes, comparison_summary(compared)])))

    def _run_steps(self, stage: str, work: Steps[T], done: Callable[[T], None]) -> None:
        """Run a job whose steps report their progress, and stop it between them if asked."""

        def report(progress: Progress) -> None:
            if self._is_stopping:
                raise EvsegError(f"{stage} was stopped.")
            self._screen.tasks.post(partial(self._show, progress.of(stage)))

        self._run(stage, partial(outcome, work, report), done)

    def _run(self, stage: str, work: Callable[[], T], done: Callable[[T], None]) -> None:
        def finish(tell: Callable[[Any], None], value: Any) -> None:
            self.progress = None
            self._cards.reload(rearrange=True)
            self.changed.emit()
            tell(value)

        self.progress, self._is_stopping, self._cancel = Progress(stage), False, lambda: None
        self._screen.tasks.run(
            TOPIC, work, partial(finish, done), partial(finish, self._screen.alert)
        )
        self._screen.say("")
        self.changed.emit()

    def _show(self, progress: Progress) -> None:
        if self.progress and not self._is_stopping:
            self.progress = progress
            self.changed.emit()
