"""The only way from this package to `training`.

For annotations, import `Comparison`, `Job`, `Outcome` and `RunState` from here under TYPE_CHECKING.
"""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import src_models
from src_models.errors import EvsegError

if TYPE_CHECKING:
    from training.facade import Comparison as Comparison
    from training.facade import Job as Job
    from training.facade import Outcome as Outcome
    from training.facade import RunState as RunState
    from training.facade import Training


def import_training() -> Training:
    """Return the entry points of our `training` package.

    That name is common. If another module has it, the error names that module, which is never run.
    """
    loaded = sys.modules.get("training")
    spec = None if loaded else find_spec("training")
    origin = getattr(loaded, "__file__", None) if loaded else spec and spec.origin
    ours = Path(src_models.__file__).parents[1] / "training" / "__init__.py"
    if not origin or Path(origin).resolve() != ours.resolve():
        raise EvsegError(
            f"{origin or 'training'}: shadows the `training` package of napari-evseg. "
            "Rename it, uninstall the package that it belongs to, or work in another folder."
        )
    from training.facade import Training

    return Training()
