"""The Model field. It always names what a click will use, which may be the result's own model."""

import os
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMenu, QWidget

from napari_evseg.plugin.preferences import recall, remember
from napari_evseg.plugin.segment_form import SegmentForm
from napari_evseg.store.provenance import ModelIdentity
from src_models.bundles.bundle import FIRST_STARTER, STARTER

_KEY = "segment/model"
_SHIPPED = {STARTER: "starter", FIRST_STARTER: "starter-1, the first release's model"}


class ModelField:
    def __init__(self, form: SegmentForm, parent: QWidget) -> None:
        self._form, self._parent = form, parent
        self._result: Path | None = None
        self._made_with: ModelIdentity | None = None
        self._chosen = form.model.value = recall(_KEY, STARTER)
        """What the user chose. The field comes back to it for a slide that has no result."""
        self.menu = QMenu(parent)
        for source, text in _SHIPPED.items():
            self.menu.addAction(text, partial(self.choose, source))
        self.menu.addAction("A model's folder…", self._browse)
        form.browse.changed.connect(self._show_menu)
        form.model.changed.connect(self._typed)

    def choose(self, source: str) -> None:
        self._form.model.value = source
        self._typed()

    def follow(
        self, result: Path | None, made_with: ModelIdentity | None, *, insist: bool = False
    ) -> None:
        """A result goes on with its own model, unless the user has chosen one that is not ours."""
        if result == self._result and not insist:
            return
        self._result, self._made_with, source = result, made_with, self._chosen
        is_gone = (
            made_with and os.path.isabs(made_with.source) and not Path(made_with.source).is_dir()
        )
        if made_with and not is_gone and (insist or source == STARTER):
            source = made_with.source
        with self._form.model.changed.blocked():
            self._form.model.value = source
        self._describe()

    def _typed(self) -> None:
        self._chosen = self._form.model_source
        remember(_KEY, self._chosen)
        self._describe()

    def _describe(self) -> None:
        own = self._made_with
        if own and own.is_superseded and own.source == self._form.model_source:
            self._form.newer.say(
                f"This slide's result goes on with {own.name}, the model that made it. A newer "
                "starter exists. It makes a new result, and takes your corrections over."
            )
        else:
            self._form.newer.say("")
        self._form.renew.native.setVisible(bool(self._form.newer.text()))

    def _show_menu(self) -> None:
        button = self._form.browse.native
        self.menu.popup(button.mapToGlobal(button.rect().bottomLeft()))

    def _browse(self) -> None:
        if path := QFileDialog.getExistingDirectory(self._parent, "Choose a model's folder"):
            self.choose(path)
