"""What the panel remembers between starts."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from qtpy.QtCore import QSettings

from napari_evseg.app.workspace.on_screen import Choices

Widget = TypeVar("Widget")
_RESULTS_FOLDER = "results_folder"
_KEYS = {
    "model": "segment/model",
    "tumor_class": "segment/tumor_class",
    "features": "segment/features",
    "device": "segment/device",
    "detect_tissue": "segment/detect",
    "min_area_mm2": "segment/min_area",
}


def recall(key: str, default: Any) -> Any:
    """Return a stored setting as the type of `default`, or `default` if there is none."""
    return _settings().value(key, default, type(default))


def remember(key: str, value: Any) -> None:
    _settings().setValue(key, value)


def remembered(key: str, widget: Widget) -> Widget:
    """Give a magicgui widget the value that it last had, if it can take that, and store changes."""
    control: Any = widget
    try:
        control.value = recall(key, control.value)
    except (ValueError, TypeError):
        remember(key, control.value)
    control.changed.connect(lambda value: remember(key, value))
    return widget


def recall_choices() -> Choices:
    usual = platformdirs.user_data_path("napari-evseg", appauthor=False) / "results"
    choices = Choices(Path(recall(_RESULTS_FOLDER, "") or usual))
    kept = {name: recall(key, getattr(choices, name)) for name, key in _KEYS.items()}
    return replace(choices, **kept)


def remember_choices(choices: Choices) -> None:
    remember(_RESULTS_FOLDER, str(choices.folder))
    for name, key in _KEYS.items():
        remember(key, getattr(choices, name))


def settings_file() -> Path:
    return platformdirs.user_config_path("napari-evseg", appauthor=False) / "settings.ini"


def _settings() -> QSettings:
    return QSettings(str(settings_file()), QSettings.Format.IniFormat)
