"""NDP.view's `.ndpa`, which counts nanometres from the centre of the glass."""

from xml.etree.ElementTree import Element

import numpy as np

from napari_evseg.shapes.account import Omission, ShapeNames
from napari_evseg.shapes.formats.vertices import number, unnumbered
from napari_evseg.shapes.ledger import ShapeLedger
from napari_evseg.shapes.mending import Points, as_points, ellipse_in, polygon_of
from napari_evseg.shapes.strokes import Stroke
from napari_evseg.slides.location import locate
from napari_evseg.slides.on_glass import place_on_glass
from src_models.errors import EvsegError

_NOT_AREAS = {"pin": Omission.POINT, "pointer": Omission.MEASURE, "linearmeasure": Omission.MEASURE}


def read_ndpa(root: Element, ledger: ShapeLedger) -> None:
    outlines = []
    for view in root.iter("ndpviewstate"):
        if (unit := view.findtext("coordformat", "nanometers").strip()) != "nanometers":
            raise ValueError(f"its coordinates are in {unit}, not nanometers")
        for shape in view.findall("annotation"):
            names, kind = _names(view, shape), shape.get("type", "freehand")
            if kind == "circle":
                x, y, radius = _numbers(shape, "x", "y", "radius")
                nanometres = ellipse_in(x - radius, y - radius, x + radius, y + radius)
            elif kind == "pin" and ledger.dab_microns:
                x, y = _numbers(shape, "x", "y")
                radius = 500 * ledger.dab_microns
                nanometres = ellipse_in(x - radius, y - radius, x + radius, y + radius)
            elif kind == "freehand":
                nanometres = np.array([_numbers(point, "x", "y") for point in shape.iter("point")])
            else:
                ledger.leave_out(_NOT_AREAS.get(kind, Omission.UNKNOWN), names)
                continue
            is_open = kind != "pin" and shape.findtext("closed", "1").strip() == "0"
            outlines.append((nanometres.reshape(-1, 2), names, is_open))
    if not outlines:
        return
    corner, pixel = _placement(np.vstack([points for points, *_ in outlines]), ledger)
    strokes = []
    for nanometres, names, is_open in outlines:
        points = as_points((nanometres - corner) / pixel)
        if is_open:
            strokes.append(Stroke(points, names))
        else:
            ledger.add(ledger.mended(polygon_of(points)), names)
    for area, names in ledger.enclosed_by(strokes):
        ledger.add(area, names)


def _numbers(element: Element, *tags: str) -> list[float]:
    return [number(element.findtext(tag, "")) for tag in tags]


def _names(view: Element, shape: Element) -> ShapeNames:
    """A shape's title and colour, which people use since NDP.view has no classes."""
    title, colour = view.findtext("title", "").strip(), shape.get("color", "").strip()
    return ShapeNames(title, (*unnumbered(title), *[colour] * bool(colour)))


def _placement(drawn: Points, ledger: ShapeLedger) -> tuple[Points, Points]:
    """Where the scan's corner lies, and the size of a pixel: both as x and y in nanometres."""
    frame = ledger.frame
    if frame.size is None or frame.slide is None:
        raise EvsegError(
            f"{ledger.path}: only its slide says where NDP.view's shapes lie. Open the slide first."
        )
    if stated := frame.on_glass_nm or place_on_glass(locate(frame.slide)):
        centre, pixel = np.reshape(stated, (2, 2))
        return centre - pixel * frame.size / 2, pixel
    if frame.pixel_size and not frame.is_slide_lost:
        # A converted slide has lost its offset. Its shapes are placed only if one way fits.
        pixel = np.array(frame.pixel_size[::-1]) * 1000
        extent = pixel * frame.size
        fitting = [
            (name, corner)
            for name, corner in (("centre", -extent / 2), ("corner", extent * 0))
            if ((drawn >= corner - pixel) & (drawn <= corner + extent + pixel)).all()
        ]
        if len(fitting) == 1:
            ledger.notes.append(
                "The slide does not say where it lay on the glass, so the shapes are counted "
                f"from its {fitting[0][0]}. Check their place in the viewer."
            )
            return fitting[0][1], pixel
    raise EvsegError(
        f"{ledger.path}: its shapes cannot be placed, because the slide is not there or does not "
        "say where it lay on the glass. Use the Hamamatsu file that they were drawn on."
    )
