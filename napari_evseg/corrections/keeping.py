"""Going on with a result whose corrections log is damaged. The old log is kept beside it."""

from pathlib import Path

from napari_evseg.maps.derive import refresh
from napari_evseg.store.faults import Damaged
from napari_evseg.store.files import write_file
from napari_evseg.store.log import SETTINGS_COUNT, as_bytes, keep_beside, log_of, readable_lines
from napari_evseg.store.store import locked


def drop_lost_edits(result: Path) -> str:
    """Go on with the edits that a damaged log still holds. Returns what was done, if anything."""
    log = log_of(result)
    with locked(result) as store, log.lock():
        try:
            log.read()
        except Damaged:
            data = log.content()
        else:
            return ""
        sound, kept = readable_lines(data), ""
        if len(sound) < len(data.splitlines()):
            kept = f" The damaged log is kept as {keep_beside(result, data)}."
        store.derivation = store.derivation.model_copy(
            update={"whole": False, "corrections_revision": 0}
        )
        (result / SETTINGS_COUNT).unlink(missing_ok=True)
        write_file(log.path, as_bytes(sound))
        log.count_settings()
        refresh(store)
        edits = len(log.read().active)
    return f"The mask now shows only the edits that could be read ({edits}).{kept}"
