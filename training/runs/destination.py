"""The folder that a run writes to, and the rule that no model is lost silently."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from src_models.bundles.bundle import (
    ATLAS,
    CALIBRATION,
    CARD,
    CONFIG,
    EVIDENCE,
    SPLIT,
    WEIGHTS,
    work_folder,
)
from src_models.errors import EvsegError, option, writing
from src_models.support.locks import Locked, file_lock
from src_models.support.outputs import Outputs
from training.runs import checkpoint
from training.runs.checkpoint import RunState, read_state

RECIPE, STAGES = "recipe.toml", "stages"
_PRIVATE_LEFTOVERS = "report.html", "logs"  # Earlier releases wrote these among the model's files.
_LOCK, _DRAFT = ".lock", ".draft"
# The configuration comes last: it marks a finished model.
_FINISHED = (WEIGHTS, ATLAS, CALIBRATION, EVIDENCE, SPLIT, CARD, RECIPE, CONFIG)


class Destination:
    """The output folder of a run: its checkpoint, and at last its model.

    The logs and the report name slides and show patches, so they lie beside it, in `work`.
    """

    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self.folder, self.overwrite = folder, overwrite
        self.checkpoint = folder / checkpoint.NAME
        self.work = work_folder(folder)
        self.logs, self.report = self.work / "logs", self.work / "report.html"

    def check(self) -> None:
        """Refuse a folder that holds other files, or a model that may not be replaced."""
        if self.folder.is_file():
            raise EvsegError(f"{self.folder}: is a file. Choose a folder for the model.")
        names = {path.name for path in self.folder.glob("[!.]*")}
        if {CONFIG, WEIGHTS, EVIDENCE} <= names:
            if not self.overwrite:
                raise EvsegError(
                    f"{self.folder}: already holds a model. Choose another output folder, or add "
                    f"{option('overwrite', True)} to replace it when the new one is finished."
                )
        elif names - {STAGES} and not any(n.startswith(checkpoint.NAME) for n in names):
            raise EvsegError(f"{self.folder}: holds other files. Choose a new or empty folder.")
        Outputs(self.overwrite).check(self.report)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder, and lock it against other runs."""
        with ExitStack() as held:
            with writing(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                self.work.mkdir(exist_ok=True)
                try:
                    held.enter_context(file_lock(self.folder / _LOCK, patience=0))
                except Locked as remedy:
                    raise EvsegError(
                        f"{self.folder}: another run is training into it. {remedy}"
                    ) from None
            yield

    def finished_stage(self, identity: str) -> Path:
        """Where the weights at the end of a stage are kept, for the stages after it."""
        return self.folder / STAGES / f"{identity[:16]}.safetensors"

    def state(self, identities: list[str]) -> RunState | None:
        """The state of a run that stopped in one of these stages, or None for a fresh start."""
        if self.checkpoint.exists():
            try:
                return read_state(self.checkpoint, identities)
            except EvsegError:
                if not self.overwrite:
                    raise
        return None

    @contextmanager
    def finishing(self, identities: list[str]) -> Iterator[Path]:
        """A folder for the bundle's files. They replace an old model only once all are written."""
        draft = self.folder / _DRAFT
        with writing(self.folder):
            draft.mkdir(exist_ok=True)
            yield draft
            (self.folder / CONFIG).unlink(missing_ok=True)
            for name in _FINISHED:
                (draft / name).replace(self.folder / name)
            shutil.rmtree(draft)
            for name in filter(lambda name: (self.folder / name).exists(), _PRIVATE_LEFTOVERS):
                (self.folder / name).replace(self.work / f"earlier-{time.time_ns()}-{name}")
            self.checkpoint.unlink(missing_ok=True)
            for stale in {*self.folder.glob(f"{STAGES}/*")} - {
                *map(self.finished_stage, identities)
            }:
                stale.unlink()
