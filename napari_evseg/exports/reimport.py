"""Finding the edits that were made to a GeoJSON export in another program, such as QuPath."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_evseg.annotations.class_names import ClassChoice
from napari_evseg.annotations.contents import (
    Annotation,
    AnnotationFile,
    ShapeNames,
    class_key,
    listed,
)
from napari_evseg.annotations.files import read_annotation_file
from napari_evseg.annotations.geometry import extent_of
from napari_evseg.exports.contents import ExportContents, ExportStamp, gather
from napari_evseg.exports.geojson import SIMPLIFIED_KEY
from napari_evseg.measurements.bed import BED_NAME
from napari_evseg.measurements.front import FRONT_NAME, ZONES
from napari_evseg.result import pyramids
from napari_evseg.result.editing import traced
from napari_evseg.result.records.classes import CLASSES, TUMOR_CLASS, Label
from napari_evseg.result.records.corrections import Change, Corrections, Entry
from napari_evseg.result.result import Result
from napari_evseg.result.targets import STAMP_KEY
from src_models.errors import EvsegError
from src_models.support.progress import Fractions, Steps, staged

_EDITS = "tumor", "reviewed", "ignore"
_EXTRAS = "Tissue", BED_NAME, FRONT_NAME, *ZONES.values()
_KINDS = {
    "added": "tumor added",
    "removed": "tumor removed",
    "reviewed": "reviewed",
    "ignored": "to ignore",
}


@dataclass(frozen=True)
class Differences:
    """What a file changes against its export: as edits, as areas by kind, and as notes."""

    changes: tuple[Change, ...]
    areas_mm2: dict[str, float]
    notes: tuple[str, ...]

    def summary(self) -> str:
        found = [f"{area:.4f} mm² {_KINDS[kind]}" for kind, area in self.areas_mm2.items() if area]
        return " ".join([f"{', '.join(found) or 'The file holds no new edit'}.", *self.notes])


def compare(
    result: Result, path: Path, min_area_mm2: float = 0, classes: ClassChoice | None = None
) -> Steps[Differences]:
    """Find what was edited in a GeoJSON export of this result. Nothing is written.

    `min_area_mm2` is the export's smallest region, for a file that no longer names its export.
    """
    file = _read(result, path)
    annotations = file.annotations
    stamp = _stamp_of(annotations, path)
    now = ExportStamp.of(result, result.mask_at(), min_area_mm2)
    notes = [file.summary()]
    if stamp is None:
        stamp = now
        notes.append("The file does not name its export, so it is compared with today's mask.")
    _check_origin(result, stamp, now, path)
    may_remove = stamp.segmented_windows == now.segmented_windows
    if not may_remove:
        notes.append(
            "More was segmented after that export, so removals count only in Reviewed areas."
        )
    revision = stamp.corrections_revision
    by_role = _by_role(annotations, classes or ClassChoice(), result, revision, path)
    # The export's own outlines of other classes are no edits, and need no word.
    others = [
        str(shape.names)
        for role in by_role.keys() - {*_EDITS, "unknown"}
        for shape in by_role[role]
        if STAMP_KEY not in shape.metadata
    ]
    unknown = [str(shape.names) for shape in by_role["unknown"]]
    if len(others) + len(unknown) == len(annotations):
        raise EvsegError(
            f"{path}: has no shape of the class Tumor, Reviewed or Ignore. Class them first, or "
            f"name the classes that are tumor with --tumor-class. {file.summary()}"
        )
    if others:
        notes.append(f"Shapes of other classes are left out: {listed(others)}.")
    if unknown:
        notes.append(
            f"It is not known whether these classes are tumor, so no tumor is removed under them: "
            f"{listed(unknown)}. Class them as Tumor or Not tumor, or name them with --tumor-class "
            "or --other-class."
        )
    if may_remove and (others or file.left_out):
        notes.append("Tumor that is outlined only by a shape that is left out counts as removed.")
    exported = yield from gather(result, stamp.threshold, stamp.min_area_mm2, revision)
    changes, areas = yield from staged("Comparing", _differences(exported, by_role, may_remove))
    return Differences(tuple(changes), areas, tuple(notes))


def _read(result: Result, path: Path) -> AnnotationFile:
    remedy = "To remove all tumor, outline the tissue and give that the class Reviewed."
    frame = result.provenance.slide.frame_for(result.path)
    file = read_annotation_file(path, frame, as_labels=True, remedy=remedy)
    if any(SIMPLIFIED_KEY in shape.metadata for shape in file.annotations):
        raise EvsegError(
            f"{path}: was exported simplified, so every outline would count as an edit. "
            "Export it again without --simplify."
        )
    return file


def _differences(
    exported: ExportContents, by_role: dict[str, list[Annotation]], may_remove: bool
) -> Fractions[tuple[list[Change], dict[str, float]]]:
    """Compare the file's shapes with the export chunk by chunk. Return the edits and areas."""
    current = exported.result.mask_at()
    scale = current.frame.downsample
    drawn = [_as_layer(by_role[role]) for role in (*_EDITS, "unknown")]
    edits = (shape.area for role in _EDITS for shape in by_role[role])
    extents = (extent_of(area, scale) & current.grid.image for area in edits)
    cells = {
        cell for box in extents if all(box.shape) for cell in box.coarsened(pyramids.CHUNK).cells()
    }
    cells |= exported.regions.indices_in.keys()
    changes: list[Change] = []
    pixels = Counter(dict.fromkeys(_KINDS, 0))
    for done, cell in enumerate(sorted(cells), 1):
        box = current.extent(cell)
        theirs, reviewed, ignored, unknown = (layer.draw(box, scale) > 0 for layer in drawn)
        ours, labels = exported.chunk(*cell), current.corrections.draw(box, scale)
        # An edit that was made here after the export stays, unless the file changes that place.
        untouched = (labels == exported.mask.corrections.draw(box, scale)) & ~ignored
        added = theirs & ~ours & ~ignored
        removed = ours & ~theirs & ~ignored & (may_remove | reviewed)
        tumor = added | (reviewed & untouched & theirs)
        background = removed | (reviewed & untouched & ~theirs & current.is_judged(box))
        background &= ~unknown
        wanted: dict[Label, np.ndarray] = {
            "background": background,
            "tumor": tumor,
            "ignore": ignored,
        }
        # What is labelled so already is no difference, so a second import adds nothing.
        wanted = {name: flags & (labels != CLASSES[name].code) for name, flags in wanted.items()}
        for label, flags in wanted.items():
            changes += traced(label, flags, box, current.frame)
        is_new = wanted["tumor"] | wanted["background"]
        counted = added & is_new, removed & is_new, reviewed & is_new, wanted["ignore"]
        pixels.update(dict(zip(_KINDS, map(np.count_nonzero, counted), strict=True)))
        yield done / len(cells)
    exported.mask.check_unchanged()
    return changes, {kind: n * current.frame.pixel_area_mm2 for kind, n in pixels.items()}


def _by_role(
    shapes: list[Annotation], classes: ClassChoice, result: Result, revision: int, path: Path
) -> dict[str, list[Annotation]]:
    """Sort the shapes by the role of their class, or under `reviewed`."""
    # A result's own tissue class is not tumor, even if a model or a user has named it "Tumor 2".
    chosen = set(map(class_key, (*classes.tumor, *classes.ignored)))
    legend = result.mask_at(revision=revision).legend
    own = {
        kind.name for kind in legend if kind != TUMOR_CLASS and class_key(kind.name) not in chosen
    }
    roles: dict[ShapeNames, str] = {}
    for names in {shape.names for shape in shapes}:
        role: str = classes.role_of(names)
        is_extra = names.label in _EXTRAS or names.label.startswith("Marked ")
        if names.label in own or (role == "unknown" and is_extra):
            role = "background"
        elif "reviewed" in names.keys and role != "ignore":
            role = "reviewed"
        roles[names] = role
    classes.check_spelling(roles, path)
    by_role = defaultdict(list)
    for shape in shapes:
        by_role[roles[shape.names]].append(shape)
    return by_role


def _as_layer(annotations: list[Annotation]) -> Corrections:
    """Turn shapes into corrections, so that they can be drawn chunk by chunk."""
    changes = (Change.of("tumor", shape.area) for shape in annotations)
    return Corrections([Entry(action="edit", changes=tuple(changes))])


def _stamp_of(annotations: list[Annotation], path: Path) -> ExportStamp | None:
    """Return the stamp that the shapes carry, or None if they have lost it."""
    stamped = (shape for shape in annotations if STAMP_KEY in shape.metadata)
    texts = {str(shape.metadata[STAMP_KEY]) for shape in stamped}
    if len(texts) > 1:
        raise EvsegError(f"{path}: mixes {len(texts)} exports. Keep the shapes of one of them.")
    remedy = f"Delete the metadata {STAMP_KEY} from its shapes."
    try:
        return ExportStamp.parse(json.loads(texts.pop()), path, remedy) if texts else None
    except ValueError as error:
        raise EvsegError(f"{path}: its note of the export is damaged. {remedy}") from error


def _check_origin(result: Result, stamp: ExportStamp, now: ExportStamp, path: Path) -> None:
    """Refuse a file that was exported from another slide or another result."""
    if stamp.slide != now.slide:
        raise EvsegError(f"{path}: was exported from another slide. Import it into its own result.")
    then = ExportStamp.of(result, result.mask_at(revision=stamp.corrections_revision), 0)
    if (stamp.model, stamp.last_edit) != (then.model, then.last_edit):
        raise EvsegError(
            f"{path}: was exported from another result of this slide. Import it there; "
            "segmenting again then takes its corrections over."
        )
