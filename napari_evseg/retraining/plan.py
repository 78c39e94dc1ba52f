"""What to train. It is kept until the run ends, so that a later start can resume it."""

from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from src_models.bundles.bundle import CONFIG, FIRST_STARTER, STARTER
from src_models.errors import EvsegError
from src_models.support.stored import Document

_FILE, _WORK = "plan.json", ".work"


class Plan(Document):
    format_version: int = 2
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

    @classmethod
    def migrated(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """A run that the first release began from its starter goes on from that model."""
        return content | {"parent": FIRST_STARTER} if content.get("parent") == STARTER else content

    @property
    def work(self) -> Path:
        """Holds the patches that were cut, and the bank as it was at the start."""
        return self.out.with_name(self.out.name + _WORK)

    @property
    def file(self) -> Path:
        return self.work / _FILE


def unfinished_plan(folder: Path) -> Plan | None:
    """The plan of the last run in a folder of models that was stopped before its end."""
    files = sorted(folder.glob(f"*{_WORK}/{_FILE}"), key=lambda file: -file.stat().st_mtime)
    for file in files:
        try:
            plan = Plan.read(file, "Start the run again.")
        except EvsegError:
            continue
        if not (plan.out / CONFIG).exists():
            return plan
    return None
