"""The record that a vision-language model or a pathologist writes for a patch."""

import re
from typing import Any

from src_models.evidence.bank import MIMIC_FIELD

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


def is_altered_copy(patch: str) -> bool:
    """Whether a patch's id is that of a copy with an added artifact, which ends in a number."""
    return bool(re.search(r"#\d+$", patch))


def record_schema() -> dict[str, Any]:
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
