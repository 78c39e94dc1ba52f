"""Saying of a whole slide that it has no tumor."""

import shapely

from napari_evseg.corrections.editing import save
from napari_evseg.store.log import Change
from napari_evseg.store.store import Store

NO_TUMOR_TOOL = "no tumor"
"""The tool that the log names for such an edit."""


def mark_no_tumor(store: Store) -> None:
    """Mark all of the slide as not tumor, in one edit. Named classes and ignored areas stay."""
    slide = store.provenance.slide
    area = shapely.box(0, 0, slide.width, slide.height)
    for change in store.log.read().changes:
        is_kept = change.label == "ignore" or change.tissue
        area = area - change.area if is_kept else area | change.area
    save(store, NO_TUMOR_TOOL, [Change.of("background", area)])
