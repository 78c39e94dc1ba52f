"""Finding slides by their names alone, as the lists of other programs give them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from napari_evseg.cohorts.folders import FolderSearch
from src_models.errors import EvsegError

_SUFFIX = re.compile(r"(?i)(\.ome)?(\.zarr)?\.\w+$")
_GDC_CODE = re.compile(r"(?i)\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_PICTURES = ".jpg", ".jpeg", ".png"


class SlideNames:
    """The slides under some folders, which are searched only once a name is asked for."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def find(self, name: str) -> list[Path]:
        """All that have this name. Beside a slide, a JPEG or PNG of its name is its thumbnail."""
        found = list(self._by_name.get(normalize("NFC", name), {}).values())
        return [path for path in found if path.suffix.lower() not in _PICTURES] or found

    @cached_property
    def _by_name(self) -> dict[str, dict[str, Path]]:
        found: dict[str, dict[str, Path]] = defaultdict(dict)
        for folder in self._folders:
            with suppress(EvsegError):  # A slide that is not found fails in its own row.
                for path in FolderSearch(folder).slides():
                    stem = _SUFFIX.sub("", path.name)
                    for name in (path.name, path.stem, stem, _GDC_CODE.sub("", stem)):
                        found[normalize("NFC", name)][os.path.realpath(path)] = path
        return found
