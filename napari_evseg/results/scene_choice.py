"""Which scene of a file a single result is about, when the user has named none."""

from pathlib import Path

from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import list_scenes
from napari_evseg.slides.readers.scenes import CHOOSING
from napari_evseg.store.store import is_result, read_provenance
from src_models.errors import EvsegError


def choose_scene(slide: Location, result: Path) -> int | None:
    """The number of the scene that an existing result is of. None for a file with one scan.

    A new result of a file with several is refused, since it would silently leave the others out.
    """
    scenes = list_scenes(slide)
    if not scenes:
        return None
    if is_result(result):
        return read_provenance(result).slide.scene
    raise EvsegError(
        f"{slide}: holds {len(scenes)} scenes ({'; '.join(map(str, scenes[:8]))}), and a result "
        f"is of one. Choose it {CHOOSING}, or segment them all into a folder of results."
    )
