"""Carrying out a plan, as a stream of plain data. Closing the stream stops at a checkpoint."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

from napari_evseg.api import import_training
from napari_evseg.patches.folder import Layout, write_patches
from napari_evseg.patches.sources import Choices
from napari_evseg.retraining.plan import Plan
from src_models.bundles.bundle import open_bundle
from src_models.errors import writing
from src_models.evidence.bank import read_bank
from src_models.support.progress import LISTENER, Progress

_HEARTBEAT_SECONDS = 0.3
_PATCH_MARGIN = 32


def run_plan(plan: Plan) -> Iterator[dict[str, Any]]:
    yield asdict(Progress("Starting"))
    data, bank = plan.patches or plan.work / "patches", plan.work / "bank.json"
    # A resumed run keeps its patches and its bank, whatever was edited since.
    if not plan.file.exists():
        config = open_bundle(plan.parent).config
        with writing(plan.work):
            plan.work.mkdir(parents=True, exist_ok=True)
            if plan.bank:
                read_bank(plan.bank).write(bank)
        if not plan.patches:
            layout = Layout(config.mpp, config.window + _PATCH_MARGIN)
            sources, choices = [str(path) for path in plan.results], Choices(slides=plan.slides)
            with closing(write_patches(sources, data, choices, layout, overwrite=True)) as cutting:
                yield from map(asdict, cutting)
        with writing(plan.work):
            plan.write(plan.file)

    yield asdict(Progress("Loading"))
    jobs, stop, latest = import_training("runs.job"), threading.Event(), asdict(Progress("Loading"))
    job = jobs.Job(
        data=data,
        out=plan.out,
        parent=plan.parent,
        bank=plan.bank and bank,
        minutes=plan.minutes,
        mpp=plan.mpp,
        tumor_values=plan.tumor_values,
        ignore_values=plan.ignore_values,
        device=plan.device,
    )

    def report(event: Progress) -> None:
        latest.update(asdict(event))

    def watch(state: Any) -> None:
        latest.update(losses=list(state.losses), validations=list(state.validations))

    with ThreadPoolExecutor(1, initializer=LISTENER.set, initargs=(report,)) as pool:
        running = pool.submit(jobs.run_job, job, report, watch, stop)
        try:
            while wait([running], _HEARTBEAT_SECONDS).not_done:
                yield dict(latest)
        finally:
            stop.set()
    comparison = running.result().comparison
    with suppress(OSError):
        plan.file.unlink()
    yield latest | {"model": str(plan.out), "comparison": comparison and asdict(comparison)}
