"""Everything that `napari_evseg` uses of this package."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from training.cli import app
    from training.data.labels import label_named
    from training.data.patches import load_patches
    from training.runs.checkpoint import RunState as RunState
    from training.runs.job import Job as Job
    from training.runs.job import run_job
    from training.runs.report import Comparison as Comparison
    from training.runs.report import Outcome as Outcome
    from training.scores.assessment import evaluate

MODULES = {
    "Comparison": "training.runs.report",
    "Job": "training.runs.job",
    "Outcome": "training.runs.report",
    "RunState": "training.runs.checkpoint",
    "app": "training.cli",
    "evaluate": "training.scores.assessment",
    "label_named": "training.data.labels",
    "load_patches": "training.data.patches",
    "run_job": "training.runs.job",
}


class Training:
    """The package's entry points, as attributes whose types mypy knows.

    Each is imported when it is first used, so `app` and `load_patches` do not wait for torch.
    """

    if TYPE_CHECKING:
        Comparison = Comparison
        Job = Job
        Outcome = Outcome
        RunState = RunState
        app = app
        evaluate = staticmethod(evaluate)
        label_named = staticmethod(label_named)
        load_patches = staticmethod(load_patches)
        run_job = staticmethod(run_job)
    else:

        def __getattr__(self, name: str) -> object:
            if name not in MODULES:
                raise AttributeError(f"the training facade has no attribute {name!r}")
            return getattr(import_module(MODULES[name]), name)
