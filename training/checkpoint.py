"""A run's state, in one file that is replaced atomically. It only serves resuming."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from src_models.errors import EvsegError, cause_of, writing
from src_models.stored import replacing

NAME = "checkpoint.safetensors"
_START_AFRESH = "Add --overwrite to start afresh, or choose another --out."


@dataclass
class RunState:
    identity: str
    """A digest of the data and the settings. Only an equal run may go on from a checkpoint."""
    step: int = 0
    seconds: float = 0
    setup_seconds: float = 0
    progress: float = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    path: Path, state: RunState, parameters: dict[str, Tensor], optimizer: Optimizer
) -> None:
    tensors = {f"value/{name}": parameter for name, parameter in parameters.items()}
    for name, parameter in parameters.items():
        tensors |= {f"{k}/{name}": value for k, value in optimizer.state.get(parameter, {}).items()}
    stored = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    with writing(path), replacing(path) as draft:
        draft.write_bytes(save(stored, {"state": json.dumps(asdict(state))}))


def read_state(path: Path, identity: str) -> RunState:
    try:
        with safe_open(path, "pt") as file:
            state = RunState(**json.loads(file.metadata()["state"]))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)}). {_START_AFRESH}") from error
    if state.identity != identity:
        raise EvsegError(
            f"{path.parent}: holds an unfinished run with other data or settings. {_START_AFRESH}"
        )
    return state


def restore(path: Path, parameters: dict[str, Tensor], optimizer: Optimizer) -> None:
    with safe_open(path, "pt") as file:
        for key in sorted(file.keys()):
            kind, name = key.split("/")
            parameter, stored = parameters[name], file.get_tensor(key)
            if kind == "value":
                parameter.data.copy_(stored)
            elif kind == "step":
                optimizer.state[parameter][kind] = stored.clone()
            else:
                optimizer.state[parameter][kind] = parameter.detach().clone().copy_(stored)
