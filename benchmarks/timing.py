"""The time and the peak memory of a command."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.1


class Measured(NamedTuple):
    seconds: float
    peak_gb: float
    """Resident, summed over the process and its children."""
    output: str


def measure(command: Sequence[object]) -> Measured:
    peak, started = 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen([str(part) for part in command], stdout=output, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{errors.read()[-3000:]}")
        return Measured(seconds, peak / 1e9, output.read())
