"""What to train. It is kept until the run ends, so that a later start can resume it."""

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from src_models.bundles.bundle import CONFIG, STARTER, WORK_SUFFIX, work_folder
from src_models.errors import EvsegError
from src_models.support.stored import Document

_FILE = "plan.json"
_LONGEST_NAME = 60
_NAME = re.compile(r"\w([\w .,()+-]*[\w)+-])?")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(work|zarr)", re.IGNORECASE)


class Plan(Document):
    format_version: int = 3
    out: Path
    results: tuple[Path, ...] = ()
    slides: tuple[str, ...] = ()
    patches: Path | None = None
    mpp: float | None = None
    tumor_values: str | None = None
    ignore_values: str | None = None
    parent: str
    bank: Path | None = None
    minutes: PositiveFloat
    device: str | None = None
    organ: str | None = None
    recipe: str | None = None

    @classmethod
    def migrated(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """A run that an earlier release began from its starter goes on from that model."""
        if content.get("parent") == STARTER:
            content = content | {"parent": f"{STARTER}-{version}"}
        return content | {"recipe": "finetune"} if version == 1 else content

    @property
    def work(self) -> Path:
        """Holds the patches that were cut, and the bank as it was at the start."""
        return work_folder(self.out)

    @property
    def file(self) -> Path:
        return self.work / _FILE

    @property
    def has_begun(self) -> bool:
        """Whether `out` holds weights, of a stopped run or of a finished model."""
        return any(self.out.glob("*.safetensors"))

    def named(self, name: str) -> "Plan":
        """This plan, for a model of that name in the same folder. With none, it gets the time."""
        if not (name := " ".join(name.split())):
            stem = f"model-{datetime.now():%Y%m%d-%H%M}"
            names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            name = next(one for one in names if not any(self.out.parent.glob(f"{one}.*")))
        if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name) or _RESERVED.fullmatch(name):
            raise EvsegError(
                f"{name[:_LONGEST_NAME]}: cannot be the name of a model's folder. Use up to "
                f"{_LONGEST_NAME} letters, digits, spaces and hyphens."
            )
        plan = self.model_copy(update={"out": self.out.with_name(name)})
        if (plan.out / CONFIG).exists():
            raise EvsegError(f"{plan.out}: is a model already. Choose another name.")
        if plan.has_begun:
            raise EvsegError(f"{plan.out}: is a stopped run. Resume it, or choose another name.")
        return plan


def models_folder(results: Iterable[Path], otherwise: Path) -> Path:
    """Where a model goes: beside the first result that it learns from, or else `otherwise`."""
    return next((result.parent / otherwise.name for result in results), otherwise)


def unfinished_plan(*folders: Path) -> Plan | None:
    """The plan of the last run in some folders of models that was stopped before its end."""
    found = {file for folder in folders for file in folder.glob(f"*{WORK_SUFFIX}/{_FILE}")}
    files = sorted(found, key=lambda file: -file.stat().st_mtime)
    for file in files:
        try:
            plan = Plan.read(file, "Start the run again.")
        except EvsegError:
            continue
        if not (plan.out / CONFIG).exists():
            return plan
    return None
