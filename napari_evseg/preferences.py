"""What the panel remembers between starts."""

from pathlib import Path

import platformdirs

from src_models.errors import writing


def results_folder() -> Path:
    file = _file()
    chosen = file.read_text(encoding="utf-8").strip() if file.is_file() else ""
    return Path(chosen or platformdirs.user_data_path("napari-evseg", appauthor=False) / "results")


def models_folder() -> Path:
    return results_folder() / "models"


def remember_results_folder(folder: Path) -> None:
    with writing(_file()):
        _file().parent.mkdir(parents=True, exist_ok=True)
        _file().write_text(str(folder), encoding="utf-8")


def _file() -> Path:
    return platformdirs.user_config_path("napari-evseg", appauthor=False) / "results-folder.txt"
