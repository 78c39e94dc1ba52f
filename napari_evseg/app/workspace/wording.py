"""What the panel says about a workspace. Each text follows from the state, so none goes stale."""

from collections import Counter
from pathlib import Path

from napari_evseg.app.workspace.on_screen import LOADING, Message
from napari_evseg.app.workspace.runs import Run, State
from napari_evseg.app.workspace.workspace import ASK_RESOLUTION, Workspace
from napari_evseg.cohort.records import address_of
from napari_evseg.result.warnings import UNFINISHED
from napari_evseg.slides import sample
from napari_evseg.slides.location import locate
from src_models.evseg.bundle import STARTER
from src_models.support.progress import Progress

BEGIN = "Open a slide to begin. The Open button also has a sample."
READY = "Not segmented yet. Click Segment."
HIDE_KEY = "Hold H to see the slide without its overlays."


def progress_of(workspace: Workspace) -> Progress | None:
    """Return what the progress bar shows, or None to hide it."""
    if workspace.tasks.is_running("open"):
        return workspace.opening
    return workspace.run.progress if workspace.run else None


def status_of(workspace: Workspace) -> Message:
    """Return the last thing that happened, or else what to do next."""
    listed = workspace.listed
    if workspace.message.text or workspace.question:
        return workspace.message
    if workspace.run:
        return Message(" ".join(workspace.run.notes))
    if workspace.tasks.is_running(*LOADING):
        return Message()
    if workspace.result:
        return Message(HIDE_KEY)
    if not listed:
        return Message(BEGIN)
    if not listed.pixel_size:
        return Message(f"The slide's resolution is unknown. {ASK_RESOLUTION}")
    if count := len(workspace.results):
        has = "a result" if count == 1 else f"{count} results"
        return Message(f"This slide has {has}. Choose one above, or click Segment.")
    return Message(READY)


def numbers_of(workspace: Workspace) -> str:
    """Return the tissue area, the tumor area and the tumor percent, as one line."""
    if not (summary := workspace.summary):
        return "Measuring…" if workspace.tasks.is_running("summary") else ""
    return summary.areas


def state_of(workspace: Workspace) -> str:
    """Return the result's worst fault, or that it is complete, and whether it was taught."""
    summary = workspace.summary
    state = summary.status.worst if summary else ""
    if workspace.is_filling_in:
        state = "running"
    return f"{state}, taught" if summary and summary.derivation.lesson else state


def warnings_of(workspace: Workspace) -> list[str]:
    """Return the result's warnings, or the slide's notes while there is no result."""
    slide, summary = workspace.slide, workspace.summary
    warnings = list(summary.warnings if summary else slide.notes if slide else [])
    if workspace.is_filling_in and UNFINISHED in warnings:  # The progress bar says as much.
        warnings.remove(UNFINISHED)
    if slide and slide.is_example:
        warnings.append(sample.HOW_TO_GET)
    return warnings


def legend_of(workspace: Workspace) -> str:
    """Say what the colours on the canvas mean, apart from the mask's green."""
    sentences, teaching = [], workspace.teaching
    if teaching.shows_before:
        sentences.append("This is the mask before teaching. Press B to go back.")
    if workspace.summary and workspace.summary.unfamiliar is not None:
        sentences.append("Yellow stripes: unfamiliar to the model.")
    if (small := workspace.review.small) and small.count:
        sentences.append(f"Red: regions too small to export ({small.area_mm2:.3f} mm²).")
    return " ".join(sentences)


def slide_names(workspace: Workspace) -> list[str]:
    """Return the names of the listed slides, with the file of each where two share a name."""
    counts = Counter(listed.name for listed in workspace.slides)
    return [
        f"{listed.name} ({Path(*Path(address_of(locate(listed.path))).parts[-2:])})"
        if listed.path and counts[listed.name] > 1
        else listed.name
        for listed in workspace.slides
    ]


def result_names(workspace: Workspace) -> list[str]:
    """Name the slide's results by their model and date, and by what else tells them apart."""
    results = workspace.results
    names = [stored.label for stored in results]
    if len(set(mpps := [stored.provenance.slide.mpp for stored in results])) > 1:
        names = [f"{mpp:.3g} µm/px · {name}" for mpp, name in zip(mpps, names, strict=True)]
    return [
        f"{stored.path.name} · {name}" if names.count(name) > 1 else name
        for stored, name in zip(results, names, strict=True)
    ]


def plan_of(workspace: Workspace) -> str:
    """Say what a click on Segment will do, where the Model field does not make that plain."""
    if workspace.run:
        return ""
    sentences = []
    if workspace.result and workspace.summary:
        own = workspace.result.provenance.model
        if not workspace.choices.has_chosen(own.as_source):
            sentences.append(
                f"This result was made by {own.name}. Segment keeps it, and makes another with "
                "the choices above, which takes your marks over."
            )
            if not workspace.summary.is_finished:
                sentences.append(f"To finish this one, choose {own.name} as the model.")
        elif own.is_superseded:
            sentences.append(f"A newer model exists, named {STARTER}.")
    if source := workspace.warm_up.download:
        sentences.append(f"Segment first downloads {source}, which it needs. It does so once.")
    return " ".join(sentences)


def line_of(run: Run) -> str:
    """Say how a run is doing whose slide is not on screen."""
    if run.state is State.RUNNING and run.progress.fraction is not None:
        return f"{run.slide.name}: segmenting, {run.progress.fraction:.0%}"
    advice = ". Choose the slide to read why." if run.state is State.FAILED else ""
    return f"{run.slide.name}: {run.state}{advice}"
