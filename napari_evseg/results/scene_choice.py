"""Which scene of a file a single result is about, when the user has named none."""

from pathlib import Path

from napari_evseg.slides.location import Location
from napari_evseg.slides.opening import list_scenes
from napari_evseg.slides.readers.scenes import CHOOSING
from napari_evseg.store.store import is_result, read_provenance
from src_models.errors import EvsegError


def choose_scene(slide: Location, result: Path) -> int | None:
    """A result that exists goes on with its own. A new one would leave the other scenes out."""
    scenes = list_scenes(slide)
    if not scenes:
        return None
    if is_result(result):
        return read_provenance(result).slide.scene
    raise EvsegError(
        f"{slide}: holds {len(scenes)} scenes ({'; '.join(map(str, scenes[:8]))}), and a result "
        f"is of one. Choose it {CHOOSING}, or segment them all into a folder of results."
    )
