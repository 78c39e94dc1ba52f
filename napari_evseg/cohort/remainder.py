"""Segmenting some slides of a cohort, as the panel does with those that are left to do."""

from collections.abc import Collection
from pathlib import Path

from napari_evseg.cohort.entries import SlideEntry, entries_in
from napari_evseg.cohort.listing import ListedSlide, with_namesakes
from napari_evseg.cohort.records import Key
from napari_evseg.cohort.running import Events, segment_slides
from napari_evseg.cohort.settings import RunSettings


def segment_some(folder: Path, keys: Collection[Key], settings: RunSettings) -> Events:
    """Segment the slides with these addresses and scenes. The folder needs no stored list."""
    entries, wanted = [entry for entry in entries_in(folder) if entry.address], set(keys)
    slides = with_namesakes([_as_listed(entry) for entry in entries])
    # The scenes of a file that is listed as a whole are one item of the list.
    chosen = {
        (slide.place, slide.series): slide
        for slide, entry in zip(slides, entries, strict=True)
        if entry.key in wanted
    }
    return segment_slides(list(chosen.values()), folder, settings, as_cohort=True)


def _as_listed(entry: SlideEntry) -> ListedSlide:
    return ListedSlide.of(entry.listed or entry.as_unlisted())
