"""How the drawn example is told from real slides, and named."""

from napari_evseg.slides.location import Location

TITLE = "drawn example, not real tissue"
DESCRIPTION = f"napari-evseg: {TITLE}"
"""The description in its TIFF header, which goes with the file when it is renamed."""
_HEADER_BYTES = 1024


def is_example(place: Location) -> bool:
    """Whether the slide at a path or URL is the drawn example."""
    try:
        with place.open("rb") as file:
            return DESCRIPTION.encode() in file.read(_HEADER_BYTES)
    except OSError:  # A slide that is a folder.
        return False


def titled(name: str, is_example: bool) -> str:
    """Return a slide's name for showing to people. The example's always says what it is."""
    return f"{name} ({TITLE})" if is_example and TITLE not in name else name
