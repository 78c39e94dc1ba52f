"""The version of napari-evseg. The package's metadata is built from this file."""

VERSION = "0.3.0"
SOFTWARE = f"napari-evseg {VERSION}"
