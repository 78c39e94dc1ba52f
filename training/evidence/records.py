"""The records that a vision-language model or a pathologist writes about patches.

They are read as people save them: JSON, JSON lines, chat replies and spreadsheets.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from src_models.errors import EvsegError, cause_of
from src_models.evseg.evidence.bank import MIMIC_FIELD
from src_models.support.spreadsheet import keyword, read_rows

POSITIVE_FIELDS = {
    "target_region_morphology": "The overall growth pattern of the tinted tissue.",
    "tumor_stroma_interface": "How the tinted tissue meets what surrounds it.",
    "gland_lumen_structure": "The shape and contents of glands and lumens, or their absence.",
    "cellularity": "The density, layering and look of the cells and nuclei.",
    "stable_positive_evidence": "The feature that most speaks for tumor here.",
}
NEGATIVE_FIELDS = {
    "domain_style_to_ignore": "Stain, colour and lighting that are unusual here.",
    "artifact_or_unreliable_evidence": "Artifacts that are visible here.",
    "negative_shortcut_evidence": "Other looks of this picture that a model might wrongly rely on.",
}
MIMIC_FIELDS = {MIMIC_FIELD: "Benign tissue here that could be taken for tumor."}
"""Not in the paper, whose negative statements never describe tissue."""
FIELDS = POSITIVE_FIELDS | NEGATIVE_FIELDS | MIMIC_FIELDS

MAX_BYTES, MAX_BROKEN = 64 * 2**20, 1000
_SPREADSHEETS = {".csv", ".tsv", ".xlsx"}
_TEXTS = {".json", ".jsonl", ".ndjson", ".md", ".txt"}
_OUR_OWN = {"schema.json", "instruction.md"}
_COLUMNS = ("statement", "kind", "field", "patch", "organ", "author", "quality", "status")
_FIELD_OF_KIND = {
    "positive": "stable_positive_evidence",
    "negative": "artifact_or_unreliable_evidence",
    "mimic": MIMIC_FIELD,
}
_KNOWN_KEYS = {"patch", "true_statements", *FIELDS}
_OBJECT_START = re.compile(r"""\{\s*("|[^{}:\n]{1,60}:)""")


def is_altered_copy(patch: str) -> bool:
    """Whether a patch's id is that of a copy with an added artifact, which ends in a number."""
    return bool(re.search(r"#\d+$", patch))


def record_schema() -> dict[str, Any]:
    """Return the JSON schema that is handed over with the contact sheets."""
    statements = {
        name: {"type": "array", "items": {"type": "string"}, "description": description}
        for name, description in FIELDS.items()
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "required": ["patch", "author", "status", "quality"],
        "properties": {
            "patch": {"type": "string", "description": "The id above the pictures, exactly."},
            "author": {"type": "string", "description": "Who or what wrote this record."},
            "status": {"enum": ["usable", "uncertain", "exclude"]},
            "usable_for_training": {"type": "boolean"},
            "quality": {"type": "integer", "minimum": 1, "maximum": 5},
            **statements,
            "true_statements": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Only for a second look: the bank's statements that are true here.",
            },
        },
    }


@dataclass(frozen=True)
class Answer:
    """One record as it was read: its file and line, its content, and its fault if it has one."""

    where: str
    content: dict[str, Any]
    fault: str | None = None


def read_answers(sources: Iterable[Path]) -> list[Answer]:
    """Read the records of files, or of folders of them. A source with none is an error."""
    answers = []
    for source in sources:
        files = [source]
        if source.is_dir():
            named = sorted(path for path in source.glob("[!.~]*") if path.name not in _OUR_OWN)
            files = [path for path in named if path.suffix.lower() in _SPREADSHEETS | _TEXTS]
        found = [answer for path in files for answer in _read_file(path)]
        if not found:
            raise EvsegError(
                f"{source}: holds no records. Give JSON that follows schema.json, in UTF-8, "
                "or a spreadsheet with the columns statement and kind."
            )
        answers += found
    return answers


def _read_file(path: Path) -> list[Answer]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 64 MB")
        if path.suffix.lower() in _SPREADSHEETS:
            return list(_from_spreadsheet(path))
        return list(_from_text(path, path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, RecursionError) as error:
        raise EvsegError(
            f"{path}: cannot be read ({cause_of(error)}). Check the path, and save it in UTF-8."
        ) from error


def _from_text(path: Path, text: str) -> Iterator[Answer]:
    """Read every JSON object, whatever stands between them: commas, fences or chat."""
    decoder, position, line = json.JSONDecoder(strict=False), 0, 1
    counted = broken = 0
    while found := _OBJECT_START.search(text, position):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        where = f"{path.name}, line {line}"
        try:
            content, position = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            position, broken = found.start() + 1, broken + 1
            if broken > MAX_BROKEN:
                raise ValueError(f"over {MAX_BROKEN} of its records are not JSON") from error
            yield Answer(where, {}, f"it is not valid JSON ({error.msg}, line {error.lineno})")
        else:
            yield from _unwrapped(where, content)


def _unwrapped(where: str, content: Any) -> Iterator[Answer]:
    """Find the records in a JSON value, however deep in lists and objects they are."""
    if isinstance(content, dict):
        named = {re.sub(r"[\s-]+", "_", key.strip().lower()): content[key] for key in content}
        if named.keys() & _KNOWN_KEYS:
            yield Answer(where, named)
            return
        content = list(content.values())
    for item in content if isinstance(content, list) else ():
        yield from _unwrapped(where, item)


def _from_spreadsheet(path: Path) -> Iterator[Answer]:
    for row in read_rows(path, _COLUMNS, {"text": "statement", "statements": "statement"}):
        where, cells = f"{path.name}, line {row.line}", row.cells
        field = keyword(cells["field"]).replace(" ", "_")
        if field not in FIELDS:
            field = _FIELD_OF_KIND.get(keyword(cells["kind"]), "")
        if field:
            yield Answer(where, {k: v for k, v in cells.items() if v} | {field: cells["statement"]})
        else:
            yield Answer(
                where, {}, f"its kind is {cells['kind']!r}, not positive, negative or mimic"
            )
