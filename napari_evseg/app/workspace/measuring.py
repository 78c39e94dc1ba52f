"""The measurements of the result on screen, and the user's changes to what they follow."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import shapely
from psygnal import Signal

from napari_evseg.annotations.class_names import ClassChoice
from napari_evseg.annotations.contents import listed
from napari_evseg.annotations.geometry import area_of
from napari_evseg.app.workspace.on_screen import OnScreen
from napari_evseg.measurements.agreement import why_not_scored
from napari_evseg.measurements.bed import (
    BedChoices,
    bed_version,
    find_bed,
    mask_of,
    read_choices,
    save_choices,
)
from napari_evseg.measurements.measuring import measure_mask
from napari_evseg.measurements.record import Measurements
from napari_evseg.measurements.reference import (
    Reference,
    class_names_in,
    read_outline_files,
    reference_from,
    save_reference,
)
from napari_evseg.measurements.requests import Parts, outlines_for
from napari_evseg.measurements.scoring import score_mask
from napari_evseg.measurements.within import Shapes, bed_from, front_from
from napari_evseg.measurements.wording import widths_in
from napari_evseg.result.errors import ReadOnly
from napari_evseg.result.records.corrections import OUTLINES
from napari_evseg.result.result import Result
from src_models.errors import EvsegError
from src_models.support.progress import outcome

BedTool = Literal["add", "cut", "redraw"]
_TOPIC = "measure"
_NOT_SAVED = "This result is read-only, so that change is not saved, and exports do not use it."


class Measuring:
    """Keeps the measurements current. That takes time, so it is done only while they are shown."""

    changed = Signal()

    def __init__(self, screen: OnScreen) -> None:
        self._screen = screen
        self.measured: Measurements | None = None
        self.error = ""
        self.within: Shapes | None = None
        self.by: Parts | None = None
        self.unsaved: BedChoices | None = None
        self._unsaved_reference: Reference | None = None
        """These two are for a read-only result, and hold only while it is on screen."""
        self._earlier: list[BedChoices] = []
        self._is_open, self._is_stale, self._version = False, True, ""
        screen.switched.connect(self._reset)
        screen.mask_changed.connect(self._outdate)
        screen.changed.connect(self._start_soon)

    @property
    def is_current(self) -> bool:
        """Whether `measured` shows the mask and the choices as they are now."""
        is_busy = self._is_stale or self._screen.tasks.is_running(_TOPIC, "edit", "bed")
        return self.measured is not None and not is_busy

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    def set_open(self, is_open: bool) -> None:
        self._is_open = is_open
        self.poll()
        self._start_soon()

    def poll(self) -> None:
        """Notice a bed, outlines or cells that have been stored. A running count is awaited."""
        result, is_counting = self._screen.result, self._screen.tasks.is_running("cells")
        if result and not is_counting and _version_of(result) != self._version:
            self._outdate()

    def measure_also(self, within: Shapes | None = None, by: Parts | None = None) -> None:
        self.within, self.by = within, by
        self._outdate()

    def set_sizes(self, **sizes: float) -> None:
        """Change any of `gap_um`, `band_um` and `speck_mm2`."""
        self._change(**sizes)

    def set_bands(self, typed: str) -> None:
        try:
            self._change(bands_um=widths_in(typed))
        except EvsegError as error:
            self._screen.alert(str(error))

    def set_not_stroma(self, classes: Sequence[str]) -> None:
        self._change(not_stroma=classes)

    def draw(self, tool: BedTool, area: shapely.Geometry) -> None:
        """Edit the bed that is shown with an area, as x and y in level-0 pixels."""
        if not self.measured or (self.measured.bed.source == "automatic" and not self.is_current):
            self._screen.alert("The bed is still being outlined. Draw again when it shows.")
            return
        bed = self.measured.bed
        area = area_of(area_of(area) & shapely.box(0, 0, bed.slide.width, bed.slide.height))
        choices = self._choices()  # They may hold an edit that has not been measured yet.
        before = bed.outline if choices.source == "automatic" else choices.outline
        if area.is_empty:
            self._screen.alert("That outline encloses no part of the slide.")
        elif tool == "cut" and not area.intersects(before):
            self._screen.alert("That outline does not touch the tumor bed, so nothing was cut.")
        else:
            if tool != "redraw":
                area = before - area if tool == "cut" else before | area
            self._change(outline=area, source="edited")

    def import_bed(self, path: Path) -> None:
        def done(found: tuple[shapely.Geometry, list[str]]) -> None:
            outline, notes = found
            self._screen.say(
                " ".join([f"The bed is now {path.name}.", *notes]), is_alert=bool(notes)
            )
            self._change(outline=outline, source="imported")

        if result := self._screen.result:
            self._screen.tasks.run("bed", partial(bed_from, path, result), done)

    def make_automatic(self) -> None:
        self._change(source="automatic")

    def draw_front(self, line: shapely.LineString) -> None:
        """Add a line, as x and y in level-0 pixels. The first replaces the automatic front."""
        if result := self._screen.result:
            slide = result.provenance.slide
            if line.intersects(shapely.box(0, 0, slide.width, slide.height)):
                self._change(front=[*self._choices().front.geoms, *front_from(line, result)[0]])
            else:
                self._screen.alert("That line lies off the slide.")

    def import_front(self, path: Path) -> None:
        def done(found: tuple[list[shapely.LineString], list[str]]) -> None:
            lines, notes = found
            text = " ".join([f"The front is now {path.name}.", *notes])
            self._screen.say(text, is_alert=bool(notes))
            self._change(front=lines)

        if result := self._screen.result:
            self._screen.tasks.run("bed", partial(front_from, path, result), done)

    def make_front_automatic(self) -> None:
        self._change(front=[])

    def score_against(self, path: Path, classes: ClassChoice, rest_is_background: bool) -> None:
        """Read a person's outlines, and keep them in the result if they give a score."""

        def done(found: tuple[Reference, list[str]]) -> None:
            reference, notes = found
            text = " ".join([f"The mask is now scored against {path.name}.", *notes])
            self._screen.say(text, is_alert=bool(notes))
            self.set_reference(reference)

        if result := self._screen.result:
            work = partial(_read_reference, result, path, classes, rest_is_background)
            self._screen.tasks.run("bed", work, done)

    def set_reference(self, reference: Reference) -> None:
        assert self._screen.result
        try:
            save_reference(self._screen.result, reference)
        except ReadOnly:
            self._unsaved_reference = reference
            self._screen.alert(_NOT_SAVED)
        except EvsegError as error:
            self._screen.alert(str(error))
        self._outdate()

    def undo(self) -> None:
        if self._earlier and self._store(self._earlier[-1]):
            self._earlier.pop()
            self._outdate()

    def _choices(self) -> BedChoices:
        assert self._screen.result
        return self.unsaved or read_choices(self._screen.result)

    def _change(self, **changes: object) -> None:
        if not (result := self._screen.result):
            return
        try:
            before = self._choices()
            after = before.changed(result.path, **changes)  # type: ignore[arg-type]
        except EvsegError as error:
            self._screen.alert(str(error))
            return
        if after.model_dump() != before.model_dump() and self._store(after):
            self._earlier.append(before)
            self._outdate()

    def _store(self, choices: BedChoices) -> bool:
        assert self._screen.result
        try:
            save_choices(self._screen.result, choices)
        except ReadOnly:
            self.unsaved = choices
            self._screen.alert(_NOT_SAVED)
        except EvsegError as error:
            self._screen.alert(str(error))
            return False
        return True

    def _reset(self) -> None:
        self._screen.tasks.drop(_TOPIC, "bed")
        self.measured, self.error, self.unsaved, self._earlier = None, "", None, []
        self._unsaved_reference = None
        self.within = None  # Shapes belong to their slide. Pieces and cores are found on any.
        self._outdate()

    def _outdate(self) -> None:
        result = self._screen.result
        self._is_stale, self._version = True, _version_of(result) if result else ""
        self.changed.emit()
        self._start_soon()

    def _start_soon(self) -> None:
        if self._is_stale and self._is_open:
            self._screen.tasks.after((_TOPIC, "edit"), self._start)

    def _start(self) -> None:
        screen, result = self._screen, self._screen.result
        if result and self._is_stale and self._is_open and not screen.is_filling_in:
            self._is_stale = False
            unsaved = self.unsaved, self._unsaved_reference
            work = partial(_measure, result, *unsaved, self.within, self.by)
            screen.tasks.run(_TOPIC, work, self._show, self._fail)

    def _show(self, measured: Measurements) -> None:
        self.measured, self.error = measured, ""
        self.changed.emit()

    def _fail(self, error: str) -> None:
        if not self._is_stale:  # Or else the mask changed meanwhile, and it is measured again.
            self.measured, self.error = None, error
            self.changed.emit()


def _version_of(result: Result) -> str:
    """Return a text that changes with the stored bed, outlines and cells."""
    with suppress(EvsegError):  # Measuring tells of a damaged log.
        outlines = result.read_log().settings.get(OUTLINES)
        return bed_version(result) + (outlines.id if outlines else "") + result.nuclei.version
    return ""


def _read_reference(
    result: Result, path: Path, classes: ClassChoice, rest_is_background: bool
) -> tuple[Reference, list[str]]:
    files = read_outline_files([path], result.provenance.slide, result.path)
    classes.check_spelling(names := class_names_in(files), path.name)
    if unknown := [str(own) for own in names if classes.role_of(own) == "unknown"]:
        raise EvsegError(
            f"{path.name}: it is not known whether these classes are tumor: {listed(unknown)}. "
            "Type each under Tumor or Not tumor, and choose the file again."
        )
    reference, notes = reference_from(files, classes, rest_is_background)
    if reason := why_not_scored(outcome(score_mask(result, mask_of(result), reference))):
        raise EvsegError(f"{path.name}: gives no score. {reason}")
    return reference, notes


def _measure(
    result: Result,
    choices: BedChoices | None,
    reference: Reference | None,
    within: Shapes | None,
    by: Parts | None,
) -> Measurements:
    mask = mask_of(result)
    try:
        outlines, notes = outlines_for(result, within, by)
    except EvsegError as error:  # The bed can be measured all the same.
        outlines, notes = [], [str(error).replace(str(result.path), "This slide")]
    bed = outcome(find_bed(result, mask, choices))
    return outcome(measure_mask(result, mask, bed, outlines, notes, reference))
