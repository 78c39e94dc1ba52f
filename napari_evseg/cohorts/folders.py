"""The slides in a folder and its subfolders."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from napari_evseg.cohorts import failures, roster
from napari_evseg.exports.ome_zarr import is_export
from napari_evseg.slides.readers import dicom
from napari_evseg.store.store import is_result
from src_models.errors import EvsegError, cause_of

SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".vms", ".vmu", ".svslide", ".avs"),
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".jpg", ".jpeg", ".png"),
    *(".zarr.zip", ".ozx"),
    *(".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc"),  # Refused by name, and not passed over.
)
_MOST_NAMED = 10


class FolderSearch:
    """Gives the slides in the same order on every machine, and remembers what it passed over."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._visited: set[Path] = set()
        self._passed_over: list[Path] = []

    def slides(self) -> Iterator[Path]:
        if _is_zarr(self._root):
            yield self._root
            return
        try:
            yield from self._search(self._root)
        except OSError as error:
            raise EvsegError(
                f"{error.filename or self._root}: cannot be read ({cause_of(error)}). "
                "Check its permissions."
            ) from error

    def note(self) -> str:
        """Name the first files that were passed over, and count the rest by their suffix."""
        named, rest = self._passed_over[:_MOST_NAMED], self._passed_over[_MOST_NAMED:]
        parts = [path.relative_to(self._root).as_posix() for path in named]
        counts = Counter(path.suffix.lower() or "no suffix" for path in rest).most_common()
        parts += [f"{count:,} more ({suffix})" for suffix, count in counts[:_MOST_NAMED]]
        if others := sum(count for _, count in counts[_MOST_NAMED:]):
            parts.append(f"{others:,} others")
        return f"{self._root}: passed over what is no slide: {', '.join(parts)}." * bool(parts)

    def _search(self, folder: Path) -> Iterator[Path]:
        self._visited.add(folder.resolve())
        series, has_others = dicom.main_files(folder), False
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or _is_our_record(path):
                continue
            if path.is_dir():
                for slide in self._in_subfolder(path):
                    has_others = True
                    yield slide
            elif series and dicom.is_dicom(path):
                continue  # The levels of a DICOM slide, whatever their suffix.
            elif path.name.lower().endswith((*SUFFIXES, ".dcm")):
                has_others = True
                yield path
            else:
                self._passed_over.append(path)
        # DICOM files have meaningless names, so a slide that is alone goes by its folder's.
        yield from [folder] if len(series) == 1 and not has_others else series

    def _in_subfolder(self, folder: Path) -> Iterator[Path]:
        if folder.resolve() in self._visited:
            return
        if (folder / "Slidedat.ini").exists():  # The pixels of a MIRAX slide.
            if not folder.with_name(f"{folder.name}.mrxs").exists():
                self._passed_over.append(folder)
        elif not _is_zarr(folder):
            yield from self._search(folder)
        elif is_export(folder):
            self._passed_over.append(folder)
        else:
            yield folder


def _is_zarr(folder: Path) -> bool:
    """Whether it is a zarr image. The suffix counts too, so that a damaged one is not searched."""
    has_root = (folder / ".zgroup").is_file() or (folder / "zarr.json").is_file()
    return has_root or folder.suffix.lower() == ".zarr"


def _is_our_record(path: Path) -> bool:
    is_note = path.name == roster.FOLDER or path.name.endswith(failures.SUFFIX)
    return is_note or is_result(path)
