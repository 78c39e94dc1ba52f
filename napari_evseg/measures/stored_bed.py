"""What the user has chosen for a result's tumor bed: its settings, and perhaps its outline."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import shapely
from pydantic import Field, field_validator
from pydantic_core import to_json

from napari_evseg.shapes.raster import area_of
from napari_evseg.store.legend import class_name
from napari_evseg.store.log import BED, Setting, log_of
from src_models.errors import EvsegError, option
from src_models.support.stored import Document

NAME, TWIN = "evseg/bed.json", "evseg/bed-copy.json"
"""Each holds the choices in a result of an earlier release, until its log has newer ones."""
MAX_MICRONS, MAX_SPECK_MM2 = 5000, 100
Source = Literal["automatic", "edited", "imported"]
_REMEDY = f"Restore it from a copy, or delete it and {TWIN} to go back to the automatic tumor bed."


class BedChoices(Document):
    """How the bed and its margin are drawn."""

    gap_um: float = Field(default=500, ge=0, le=MAX_MICRONS)
    band_um: float = Field(default=500, ge=1, le=MAX_MICRONS)
    speck_mm2: float = Field(default=0.03, ge=0, le=MAX_SPECK_MM2)
    """About a disc of 0.2 mm, under which pathologists speak of isolated tumor cells."""
    source: Source = "automatic"
    wkb: str = ""
    """The outline that stands in for the automatic one, as x and y in level-0 pixels."""
    not_stroma: tuple[str, ...] = ("Necrosis", "Fat", "Mucus", "Muscle", "Normal epithelium")
    """The classes that are left out of the stroma."""

    @cached_property
    def outline(self) -> shapely.Geometry:
        return area_of(shapely.from_wkb(self.wkb)) if self.wkb else shapely.Polygon()

    @field_validator("wkb")
    @classmethod
    def _is_geometry(cls, wkb: str) -> str:
        if wkb and shapely.from_wkb(wkb, on_invalid="ignore") is None:
            raise ValueError("it is no outline")
        return wkb

    def as_stored(self) -> dict[str, Any]:
        """The usual `not_stroma` is left out, so that an earlier release's bed stays the same."""
        is_usual = self.not_stroma == BedChoices().not_stroma
        return self.model_dump(mode="json", exclude={"not_stroma"} if is_usual else None)

    def changed(
        self,
        result: Path,
        *,
        gap_um: float | None = None,
        band_um: float | None = None,
        speck_mm2: float | None = None,
        outline: shapely.Geometry | None = None,
        source: Source | None = None,
        not_stroma: Sequence[str] | None = None,
    ) -> Self:
        """These choices with others in their place. An outline needs its `source`."""
        for name, value, least, most, unit in (
            ("gap", gap_um, 0, MAX_MICRONS, "microns"),
            ("band", band_um, 1, MAX_MICRONS, "microns"),
            ("speck", speck_mm2, 0, MAX_SPECK_MM2, "mm2"),
        ):
            if value is not None and not least <= value <= most:
                raise EvsegError(
                    f"{result}: cannot be measured with a {name} of {value:g}. "
                    f"Give {option(name)} from {least} to {most:,} {unit}."
                )
        given: dict[str, object] = {"gap_um": gap_um, "band_um": band_um, "speck_mm2": speck_mm2}
        if source:
            given["source"] = source
            given["wkb"] = "" if outline is None else area_of(outline).wkb_hex
        if not_stroma is not None:
            names = [not_stroma] if isinstance(not_stroma, str) else not_stroma
            given["not_stroma"] = tuple(dict.fromkeys(filter(None, map(class_name, names))))
        changes = {name: value for name, value in given.items() if value is not None}
        return self.model_validate(self.model_dump() | changes)


def read_choices(result: Path) -> BedChoices:
    log = log_of(result)
    if logged := log.read().settings.get(BED):
        return BedChoices.parse(logged.bed, log.path, "Restore it from a copy.")
    path = earlier_file(result)
    return read_earlier(path) if path.exists() else BedChoices()


def save_choices(result: Path, choices: BedChoices) -> None:
    with (log := log_of(result)).held():
        log.append([Setting(bed=choices.as_stored())])


def change_bed(result: Path, **changes: Any) -> None:
    """Store what `BedChoices.changed` makes of the stored choices."""
    save_choices(result, read_choices(result).changed(result, **changes))


def bed_version(result: Path) -> str:
    """A short text that changes whenever the stored choices do. It is empty if there are none.

    Verdicts store it, so it stays the digest of the file that earlier releases wrote.
    """
    with suppress(OSError, EvsegError):
        if logged := log_of(result).read().settings.get(BED):
            content = to_json(logged.bed, indent=1)
        else:
            content = earlier_file(result).read_bytes()
        return hashlib.sha256(content).hexdigest()[:16]
    return ""


def read_earlier(file: Path) -> BedChoices:
    return BedChoices.read(file, _REMEDY)


def earlier_file(result: Path) -> Path:
    """The twin stands in for a file that is missing, or cut to a start of what the twin holds."""
    first, twin = result / NAME, result / TWIN
    with suppress(OSError):
        if twin.read_bytes().startswith(first.read_bytes() if first.exists() else b""):
            return twin
    return first
