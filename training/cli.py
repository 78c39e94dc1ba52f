"""The `train`, `evaluate` and `recipe` commands, of both `evseg` and `python -m training`."""

import json
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from typer import Argument, Context, Option

from src_models.evseg.bundle import work_folder
from src_models.support.progress import Progress
from src_models.support.terminal import Bar, Precision, new_app, plain_failures, say
from training.evidence.cli import app as bank_app
from training.options import Device, Folders, IgnoreValues, Mpp, Records, TumorValues
from training.recipe import as_toml, load_recipe, recipe_names
from training.scores.tables import evidence_lines, score_tables

app = new_app("Train and evaluate tumor segmentation models.")

app.add_typer(bank_app, name="bank")


@app.command()
def train(
    context: Context,
    data: Folders,
    out: Annotated[Path, Option(help="The folder for the new model.")],
    recipe: Annotated[
        str | None,
        Option(
            help=f"A TOML file, or one of: {', '.join(recipe_names())}. "
            "By default staged; with --from, finetune-head, or finetune for other statements."
        ),
    ] = None,
    parent: Annotated[str | None, Option("--from", help="The model to start from.")] = None,
    bank: Annotated[Path | None, Option(help="Evidence statements, as in evidence.json.")] = None,
    records: Records = None,
    steps: Annotated[
        int | None, Option(min=1, help="Fit the schedule into so many updates.")
    ] = None,
    minutes: Annotated[float | None, Option(min=0, help="Fit the schedule into this time.")] = None,
    organ: Annotated[
        str | None, Option(help="The organ of all the patches. Overrides patches.csv.")
    ] = None,
    mpp: Mpp = None,
    tumor_values: TumorValues = None,
    ignore_values: IgnoreValues = None,
    encoder: Annotated[
        str | None, Option(help="dinov2-small, conch, keep, phikon, a hub id or a folder.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Overrides the recipe's seed.")] = None,
    device: Device = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a model, or another unfinished run.")
    ] = False,
) -> None:
    """Train a model. After a stop, the same command goes on."""
    with plain_failures(), Bar() as bar:
        bar.show(Progress("Starting"))
        from training.runs.job import Job, run_job

        if cut_slides := context.obj:  # `evseg` can read slides, and this package cannot.
            data = cut_slides(data, out, parent)
        job = Job(
            data, out, recipe, parent, bank, steps, minutes, mpp, tumor_values, encoder, seed,
            device, overwrite, records, ignore_values, organ,
        )  # fmt: skip

        def report(event: Progress) -> None:
            if event.note:
                say(event.note)
            bar.show(event)

        outcome = run_job(job, report)
    if outcome:
        report_file = work_folder(out) / "report.html"
        say(f"{out}: finished; see {report_file}. Scores on {outcome.scored_on}:")
        _print_scores(outcome.summary)
        if outcome.verdict:
            say(outcome.verdict)


@app.command()
def evaluate(
    data: Folders,
    model: Annotated[str, Option(help="starter, a bundle folder or a hub id.")] = "starter",
    mpp: Mpp = None,
    tumor_values: TumorValues = None,
    ignore_values: IgnoreValues = None,
    half: Annotated[
        str | None, Option(help="Score only the patches with this in the table's half column.")
    ] = None,
    device: Device = None,
    precision: Precision = "auto",
    validation: Annotated[
        float | None,
        Option(min=0, max=0.5, help="Score only the cases that training keeps out at this share."),
    ] = None,
    evidence: Annotated[bool, Option("--evidence", help="Measure the evidence too.")] = False,
    records: Records = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a model on labelled patches: per organ, seen, unseen and overall."""
    with plain_failures(), Bar() as bar:
        bar.show(Progress("Starting"))
        from training.scores import assessment

        summary = assessment.evaluate(
            data,
            model,
            mpp=mpp,
            tumor_values=tumor_values,
            ignore_values=ignore_values,
            half=half,
            validation=validation,
            evidence=evidence,
            records=records,
            device=device,
            precision=precision,
            report=bar.show,
        )
    if trained := summary["trained_on"]:
        say(f"warning: the model trained on the cases of {trained} patches, which flatters it.")
    if as_json:
        print(json.dumps(summary, indent=1, allow_nan=False))
    else:
        _print_scores(summary)


@app.command("recipe")
def print_recipe(name: Annotated[str, Argument(help="A recipe's name or file.")]) -> None:
    """Print every setting of a recipe, to copy and edit."""
    with plain_failures():
        print(as_toml(load_recipe(name)), end="")


def _print_scores(summary: dict[str, Any]) -> None:
    for header, *rows in score_tables(summary):
        table = Table(*header, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        Console(markup=False, emoji=False, highlight=False, width=120).print(table)
    if (unfamiliar := summary.get("unfamiliar_percent")) is not None:
        print(f"Unfamiliar to the model: {unfamiliar:.1f}% of a patch, on average")
    if "evidence" in summary:
        print("", *evidence_lines(summary["evidence"]), sep="\n")
