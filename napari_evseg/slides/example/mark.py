"""How the drawn example is told from real slides, and named."""

from typing import IO, Any, Protocol

TITLE = "drawn example, not real tissue"
DESCRIPTION = f"napari-evseg: {TITLE}"
"""The description in its TIFF header, which goes with the file when it is renamed."""
_HEADER_BYTES = 1024


class _Place(Protocol):
    """A path or a URL that can be opened."""

    def open(self, mode: Any, /) -> IO[Any]: ...


def is_example(place: _Place) -> bool:
    """Whether the slide at a path or URL is the drawn example."""
    try:
        with place.open("rb") as file:
            return DESCRIPTION.encode() in file.read(_HEADER_BYTES)
    except OSError:  # A slide that is a folder.
        return False


def titled(name: str, is_example: bool) -> str:
    """A slide's name as it is shown to people. The example's always says what it is."""
    return f"{name} ({TITLE})" if is_example and TITLE not in name else name
