"""Fitting the whole schedule, warm-up and decay included, into steps or minutes."""

import math
from dataclasses import dataclass

from src_models.config import ModelConfig
from src_models.errors import EvsegError, option
from training.data.patch import Patch
from training.recipe import Schedule


@dataclass(frozen=True)
class Budget:
    """How long to train, in steps or minutes. With both, it ends at whichever comes first."""

    steps: int | None
    minutes: float | None

    def __post_init__(self) -> None:
        for name, value in (("steps", self.steps), ("minutes", self.minutes)):
            if value is not None and not 0 < value < math.inf:
                raise EvsegError(
                    f"{option(name)}: {value} leaves no time to train. Give a number above 0."
                )

    def part(self, share: float) -> "Budget":
        steps = self.steps and max(1, round(share * self.steps))
        return Budget(steps, self.minutes and share * self.minutes)

    def training_seconds(self, reserve_seconds: float, least_share: float) -> float:
        """The time for steps, once `reserve_seconds` are kept for setting up and the scores."""
        allowed = 60 * (self.minutes or math.inf)
        return max(allowed - reserve_seconds, least_share * allowed)

    def progress(self, step: int, seconds: float, training_seconds: float) -> float:
        """The share that is spent."""
        return min(1, max(step / self.steps if self.steps else 0, seconds / training_seconds))


def window_count(patches: list[Patch], config: ModelConfig) -> float:
    """About how many windows it takes to segment the patches' labelled parts."""
    window_mm2 = (config.stride * config.mpp / 1000) ** 2
    return sum(max(1, patch.area_mm2 / window_mm2) for patch in patches)


def learning_rate(schedule: Schedule, progress: float) -> float:
    """A linear warm-up, then cosine decay to 0."""
    warmup = schedule.warmup_steps / schedule.steps
    if progress <= warmup:
        return schedule.learning_rate * progress / warmup if warmup else schedule.learning_rate
    return schedule.learning_rate * (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
