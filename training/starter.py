"""Trains `starter-1` again: `python -m training.starter PATCHES --out FOLDER`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from src_models.evseg.bundle import CONFIG, EVIDENCE, FIRST_STARTER, SHIPPED
from src_models.support.terminal import Bar, plain_failures, say
from training.options import Data, Device
from training.runs.job import Job, run_job

MARKS = Path(__file__).with_name("starter_records") / "marks.jsonl"
STAGES = {
    "starter-base": "starter",
    "starter-grounded": "ground",
    "starter": "harden",
}
"""Each model, and the recipe that makes it from the one before."""


def train_starter(
    data: Data,
    out: Annotated[Path, Option(help="Gets a folder for each stage. The last is `starter`.")],
    device: Device = None,
) -> None:
    """Train every stage of starter-1. After a stop, the same command goes on."""
    parent = None
    for name, recipe in STAGES.items():
        if not (out / name / CONFIG).exists():
            say(f"Training {out / name}")
            bank, records = (None, MARKS) if parent else (SHIPPED[FIRST_STARTER] / EVIDENCE, None)
            job = Job(data, out / name, recipe, parent, bank, device=device, records=records)
            with plain_failures(), Bar() as bar:
                run_job(job, bar.show)
        parent = out / name
    print(parent)


if __name__ == "__main__":
    typer.run(train_starter)
