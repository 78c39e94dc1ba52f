"""A copy of a read-only result, to correct."""

import shutil
from itertools import count
from pathlib import Path

from napari_evseg.results.library import SUFFIX
from src_models.errors import writing
from src_models.support.progress import Fractions
from src_models.support.stored import replacing_folder


def copy_result(source: Path, folder: Path) -> Fractions[Path]:
    """Copy a result into a folder under a free name, and return the copy's path.

    It goes file by file, since `copytree` would keep the folders read-only.
    """
    stem = source.stem.removesuffix(".ome")
    names = (folder / f"{stem}-copy{number if number > 1 else ''}{SUFFIX}" for number in count(1))
    target = next(name for name in names if not name.exists())
    with writing(target), replacing_folder(target) as draft:
        files = [file for file in source.rglob("*") if file.is_file()]
        for done, file in enumerate(files, 1):
            copy = draft / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            yield done / len(files)
    return target
