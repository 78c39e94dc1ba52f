"""Which model a run uses: a result that exists goes on with the model that made it."""

from pathlib import Path
from typing import NamedTuple

from napari_evseg.results.library import model_of, newer_model_note
from napari_evseg.store.faults import OVERWRITING
from napari_evseg.store.store import read_provenance
from src_models.bundles.bundle import STARTER, open_bundle
from src_models.errors import EvsegError


class ModelChoice(NamedTuple):
    """The name or path of the model to load, and what to tell the user about it."""

    source: str
    note: str = ""
    """Tells of a newer model, and how to get it."""


def choose_model(result: Path, asked: str | None, *, overwrite: bool) -> ModelChoice:
    """Decide which model segments into `result`. `asked` is what the user named, if anything.

    `starter` names the newest starter. A result that an earlier starter made under that name goes
    on all the same, so that a script does not fail when the program is upgraded.
    """
    own = None if overwrite else model_of(result)
    if own is None:
        return ModelChoice(asked or STARTER)
    made_with = read_provenance(result).model
    if asked is not None and not (asked == STARTER and made_with.is_superseded):
        return ModelChoice(asked)
    try:
        is_there = open_bundle(own).fingerprint == made_with.fingerprint
    except EvsegError:
        is_there = False
    if not is_there:
        raise EvsegError(
            f"{result}: was made with another model ({made_with.name}), which is no longer at "
            f"{own}. Say where that model is (--model, or model= in Python), or replace the "
            f"result with one by the starter {OVERWRITING}."
        )
    note = newer_model_note(result)
    keeping = (
        "Overwriting keeps your corrections, and a new result can take them over "
        "(--corrections, or corrections= in Python)."
    )
    return ModelChoice(own, note and f"{result}: {note} {keeping}")
