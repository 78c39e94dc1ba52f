"""Fitting a schedule into steps or minutes, and how long a run still needs."""

import math
import time
from collections import deque
from dataclasses import dataclass

from src_models.config import ModelConfig
from src_models.errors import EvsegError, option
from src_models.support.progress import Progress, Report, time_left
from training.data.patch import Patch
from training.recipe import Schedule

# Fitting the whole schedule, warm-up and decay included, into steps or minutes.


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


# How fast a run goes, what its budget will buy, and how long it still needs.

_RECENT_SECONDS = 15
_ENOUGH_STEPS = 100
_AMPLE = 3  # times enough
_SPARE_TIME = 1.2


class Pace:
    """The seconds that a unit of work has taken lately, so that it follows the machine's load."""

    def __init__(self) -> None:
        self._marks = deque([(time.monotonic(), 0)])

    def count(self, units: int = 1) -> float:
        """Note that so many more units are done, and return the seconds that one takes."""
        marks = self._marks
        marks.append((time.monotonic(), marks[-1][1] + units))
        while marks[-1][0] - marks[1][0] > _RECENT_SECONDS:
            marks.popleft()
        (start, before), (end, done) = marks[0], marks[-1]
        return max(end - start, 1e-6) / (done - before)

    def skip(self) -> None:
        """Leave out the time since the last count, which went on other work."""
        pause = time.monotonic() - self._marks[-1][0]
        self._marks = deque((moment + pause, done) for moment, done in self._marks)


@dataclass(frozen=True)
class Forecast:
    """What a budget buys at the measured pace."""

    minutes: float | None
    steps: int
    recipe_steps: int
    step_seconds: float
    """The time for a step, with its share of encoding crops."""
    other_seconds: float
    """The time for loading and for the final scores."""

    @property
    def enough_steps(self) -> int:
        return min(_ENOUGH_STEPS, self.recipe_steps // _AMPLE)

    def note(self, seconds_left: float) -> str:
        """Tell the user, before the time is spent."""
        duration = time_left(max(1, seconds_left)).removesuffix(" left")
        if not self.minutes:
            return f"At this pace, {_counted(self.steps, 'step')} will take about {duration}."
        budget = f"{_counted(self.minutes, 'minute')} will buy"
        if self.steps < self.enough_steps:
            return (
                f"At this pace, {budget} only about {_counted(self.steps, 'step')}, too few to "
                f"learn much. {self._remedy()} Otherwise it ends in about {duration}."
            )
        return f"At this pace, {budget} about {self.steps:,} steps. It ends in about {duration}."

    def shortfall(self, steps_made: int) -> str:
        """What to tell the user if a finished run made too few steps. Otherwise it is empty."""
        if steps_made >= self.enough_steps:
            return ""
        made = _counted(steps_made, "step")
        return f"The run made only {made}, too few to learn much. {self._remedy()}"

    def _remedy(self) -> str:
        ample = _AMPLE * self.enough_steps
        if not self.minutes:
            return f"Set {option('steps')} to {ample} or more."
        needed = math.ceil(_SPARE_TIME * (self.other_seconds + ample * self.step_seconds) / 60)
        minutes = _counted(max(needed, math.floor(self.minutes) + 1), "minute")
        return f"Train again with {minutes}, or when the computer is less busy."


class Closing:
    """Reports the work that follows the last step, and corrects its estimate as parts of it end."""

    def __init__(self, report: Report, expected_seconds: float) -> None:
        self._report, self._expected = report, expected_seconds
        self._began = time.monotonic()

    def reach(self, share: float, stage: str) -> None:
        """Begin `stage`, before which about `share` of the work lies."""
        # The shares are rough, so the time so far only counts by how much of the work it covers.
        whole = time.monotonic() - self._began + (1 - share) * self._expected
        self._report(Progress(stage, share, (1 - share) * whole))


def _counted(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"
