"""Why the mask on screen should not be taken on trust: the warnings, and the unfamiliar tissue."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from napari_evseg.plugin.layers import ROLE, layers_of, placed_on, unfamiliar_layer
from napari_evseg.plugin.result_view import ResultView
from napari_evseg.plugin.segment_form import SegmentForm
from napari_evseg.plugin.slide_choice import SlideChoice
from napari_evseg.plugin.tasks import Tasks
from napari_evseg.results.result import Result
from napari_evseg.slides.slide import Slide

_WAIT_MILLISECONDS = 300
_LEGEND = "Yellow hatching marks tissue that is unfamiliar to the model."


@dataclass(frozen=True)
class _Findings:
    warnings: list[str]
    unfamiliar: NDArray[np.bool_] | None = None
    """The cells of the tissue map, if any of them is unfamiliar."""


class WarningsView:
    def __init__(
        self, viewer: Any, form: SegmentForm, tasks: Tasks, choice: SlideChoice, shown: ResultView
    ) -> None:
        self._viewer, self._form, self._tasks = viewer, form, tasks
        self._choice, self._shown = choice, shown
        self._subject: Result | Slide | None = None
        self._drawn: NDArray[np.bool_] | None = None
        self._later = QTimer(tasks, singleShot=True, interval=_WAIT_MILLISECONDS)
        self._later.timeout.connect(self._look)
        shown.changed.connect(self._follow)

    def _follow(self) -> None:
        subject = self._shown.result or self._choice.slide
        if subject is not self._subject:  # One slide's warning must never stand under another.
            self._subject, self._drawn = subject, None
            self._tasks.drop("warnings")
            self._form.warnings.say("")
            self._form.legend.say("")
        if not self._later.isActive():
            self._later.start()

    def _look(self) -> None:
        if self._tasks.is_running("warnings") or self._shown.is_adding:
            self._later.start()
        elif self._subject:
            work = partial(_examine, self._subject)
            self._tasks.run("warnings", work, self._show, self._form.warnings.alert)

    def _show(self, found: _Findings) -> None:
        is_running = self._tasks.is_running("segment")  # The bar says how far it has come.
        warnings = [text for text in found.warnings if not (is_running and "unfinished" in text)]
        self._form.warnings.alert("\n\n".join(warnings).replace("with --series", "under Scene"))
        self._form.legend.say("" if found.unfamiliar is None else _LEGEND)
        result, cells = self._shown.result, found.unfamiliar
        if result and cells is not None:
            if self._drawn is None or not np.array_equal(cells, self._drawn):
                self._hatch(result, cells)
            self._drawn = cells

    def _hatch(self, result: Result, cells: NDArray[np.bool_]) -> None:
        layers = {layer.metadata.get(ROLE): layer for layer in layers_of(self._viewer, result)}
        if not layers:
            return
        levels, look, _ = unfamiliar_layer(result, cells, placed_on(next(iter(layers.values())), 1))
        if "unfamiliar" in layers:
            layers["unfamiliar"].data = levels
        else:
            selected = list(self._viewer.layers.selection)
            self._viewer.add_image(levels, **look)
            self._viewer.layers.selection = selected


def _examine(subject: Result | Slide) -> _Findings:
    if isinstance(subject, Slide):
        return _Findings(list(subject.notes))
    scores = subject.unfamiliarity
    cells = scores.unfamiliar if scores else None
    return _Findings(subject.warnings, cells if cells is not None and cells.any() else None)
