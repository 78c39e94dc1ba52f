"""The folder that a run writes to, and the checkpoint from which it resumes.

No model is lost silently. The checkpoint is one file, which is replaced atomically.
"""

import json
import shutil
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from src_models.errors import EvsegError, cause_of, option, writing
from src_models.evseg.bundle import (
    ATLAS,
    CALIBRATION,
    CARD,
    CONFIG,
    EVIDENCE,
    SPLIT,
    WEIGHTS,
    work_folder,
)
from src_models.support.outputs import Outputs
from src_models.support.stored import Locked, file_lock, replacing

NAME = "checkpoint.safetensors"
RECIPE, STAGES = "recipe.toml", "stages"
_PRIVATE_LEFTOVERS = "report.html", "logs"  # Earlier releases wrote these among the model's files.
_LOCK, _DRAFT = ".lock", ".draft"
# The configuration comes last: it marks a finished model.
_FINISHED = (WEIGHTS, ATLAS, CALIBRATION, EVIDENCE, SPLIT, CARD, RECIPE, CONFIG)
_START_AFRESH = f"Add {option('overwrite', True)} to start afresh, or choose another output folder."


@dataclass
class RunState:
    """How far a run or a stage has come. Its curves are lists of a step and a value."""

    identity: str
    """A digest of the data and the settings. Only an equal run may go on from a checkpoint."""
    step: int = 0
    seconds: float = 0
    setup_seconds: float = 0
    """The time before the first step, for loading and for encoding crops."""
    progress: float = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)

    def followed_by(self, stage: "RunState", share: float) -> "RunState":
        """Return the whole run's state, given that of a next stage which is `share` of the run."""
        return RunState(
            self.identity,
            self.step + stage.step,
            self.seconds + stage.seconds,
            self.setup_seconds + stage.setup_seconds,
            self.progress + share * stage.progress,
            self.losses + [(self.step + step, loss) for step, loss in stage.losses],
            self.validations + [(self.step + step, score) for step, score in stage.validations],
        )


def save_checkpoint(
    path: Path, state: RunState, parameters: dict[str, Tensor], optimizer: Optimizer | None = None
) -> None:
    tensors = {f"value/{name}": parameter for name, parameter in parameters.items()}
    for name, parameter in parameters.items():
        moments = optimizer.state.get(parameter, {}) if optimizer else {}
        tensors |= {f"{kind}/{name}": value for kind, value in moments.items()}
    stored = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    with writing(path), replacing(path) as draft:
        draft.write_bytes(save(stored, {"state": json.dumps(asdict(state))}))


def read_state(path: Path, identities: Container[str]) -> RunState:
    """Read a checkpoint's state. It is an error if its identity is none of `identities`."""
    try:
        with safe_open(path, "pt") as file:
            state = RunState(**json.loads(file.metadata()["state"]))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)}). {_START_AFRESH}") from error
    if state.identity not in identities:
        raise EvsegError(
            f"{path.parent}: holds an unfinished run with other data or settings. {_START_AFRESH}"
        )
    return state


def restore(path: Path, parameters: dict[str, Tensor], optimizer: Optimizer | None = None) -> None:
    """Copy a checkpoint's values into `parameters`, and its moments into `optimizer`."""
    with safe_open(path, "pt") as file:
        for key in sorted(file.keys()):
            kind, name = key.split("/")
            parameter, stored = parameters[name], file.get_tensor(key)
            if kind == "value":
                parameter.data.copy_(stored)
            elif optimizer and kind == "step":
                optimizer.state[parameter][kind] = stored.clone()
            elif optimizer:
                optimizer.state[parameter][kind] = parameter.detach().clone().copy_(stored)


class Destination:
    """The output folder of a run: its checkpoint, and at last its model.

    The logs and the report name slides and show patches, so they lie beside it, in `work`.
    """

    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self.folder, self.overwrite = folder, overwrite
        self.checkpoint = folder / NAME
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
        elif names - {STAGES} and not any(n.startswith(NAME) for n in names):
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
        """Return the file that keeps the weights at the end of a stage, for those after it."""
        return self.folder / STAGES / f"{identity[:16]}.safetensors"

    def state(self, identities: list[str]) -> RunState | None:
        """Read the state of a run that stopped in one of these stages. None is a fresh start."""
        if self.checkpoint.exists():
            try:
                return read_state(self.checkpoint, identities)
            except EvsegError:
                if not self.overwrite:
                    raise
        return None

    @contextmanager
    def finishing(self, identities: list[str]) -> Iterator[Path]:
        """Give a folder for the bundle's files, which replace an old model once all are there."""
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
            current = set(map(self.finished_stage, identities))
            for stale in set(self.folder.glob(f"{STAGES}/*")) - current:
                stale.unlink()
