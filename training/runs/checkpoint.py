"""A run's state, in one file that is replaced atomically. It only serves resuming."""

import json
from collections.abc import Container
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from src_models.errors import EvsegError, cause_of, option, writing
from src_models.support.stored import replacing

NAME = "checkpoint.safetensors"
_START_AFRESH = f"Add {option('overwrite', True)} to start afresh, or choose another output folder."


@dataclass
class RunState:
    """How far a run or a stage has come. Its curves are lists of a step and a value."""

    identity: str
    """A digest of the data and the settings. Only an equal run may go on from a checkpoint."""
    step: int = 0
    seconds: float = 0
    setup_seconds: float = 0
    progress: float = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)

    def followed_by(self, stage: "RunState", share: float) -> "RunState":
        """The whole run's state, given that of a further stage which makes up `share` of it."""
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
    """A checkpoint's state. It is an error if its identity is none of `identities`."""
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
