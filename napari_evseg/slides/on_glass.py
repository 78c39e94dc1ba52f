"""Where a Hamamatsu scanner says that its scan lay on the glass. NDP.view counts from there."""

from pathlib import Path

from napari_evseg.slides.location import Location

OnGlass = tuple[float, float, float, float]
"""x and y of the scan's centre, then a pixel's width and height, in nanometres."""
_OFFSET_TAGS = 65422, 65423


def place_on_glass(path: Location) -> OnGlass | None:
    """None if the file does not say. The pixel is the scanner's own, whatever `--mpp` says."""
    import openslide
    import tifffile

    try:
        if isinstance(path, Path) and path.suffix.lower() in (".vms", ".vmu"):
            with openslide.OpenSlide(path) as slide:
                stated = slide.properties
                x, y = (stated[f"hamamatsu.{axis}OffsetFromSlideCentre"] for axis in "XY")
                width, height = (1000 * float(stated[f"openslide.mpp-{axis}"]) for axis in "xy")
        else:
            with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
                page = tiff.pages.first
                x, y = (page.tags[tag].value for tag in _OFFSET_TAGS)
                width, height = (1e7 / n for n in page.get_resolution(tifffile.RESUNIT.CENTIMETER))
        return float(x), float(y), width, height
    except (OSError, LookupError, ValueError, TypeError, ArithmeticError, openslide.OpenSlideError):
        return None
