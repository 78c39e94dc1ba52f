"""The commands `train`, `evaluate`, `recipe` and `bank`, of `evseg` and of `python -m training`.

Each imports its work when it runs, so that `--help` does not wait for torch.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from typer import Argument, Context, Option

from src_models.errors import EvsegError, writing
from src_models.evseg.bundle import open_bundle, work_folder
from src_models.evseg.evidence.bank import MAX_STATEMENTS, Bank, read_bank
from src_models.evseg.evidence.readings import track_record
from src_models.support.progress import Progress
from src_models.support.terminal import (
    Bar,
    Precision,
    Trust,
    TumorClass,
    new_app,
    plain_failures,
    say,
)
from training.recipe import BUILT_IN, as_toml, load_recipe
from training.scores.tables import evidence_lines, score_tables

Data = Annotated[Path, Argument(help="A folder of patches and masks.")]
Folders = Annotated[
    list[Path], Argument(metavar="DATA...", help="Folders of patches, with masks or labels.")
]
Mpp = Annotated[float | None, Option(help="The patches' microns per pixel. Overrides patches.csv.")]
TumorValues = Annotated[
    str | None, Option(help='The mask values that are tumor, as in 1,2 or "#ff0000".')
]
IgnoreValues = Annotated[
    str | None, Option(help="The mask values that mean unlabelled, as in 255.")
]
Records = Annotated[
    Path | None, Option(help="Marks that say which statements are true of which patches.")
]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. By default, the best.")]

app = new_app("Train and evaluate tumor segmentation models.")
bank_app = new_app("Make contact sheets, build an evidence bank, or show one.")
app.add_typer(bank_app, name="bank")


@app.command()
def train(
    context: Context,
    data: Folders,
    out: Annotated[Path, Option(help="The folder for the new model.")],
    recipe: Annotated[
        str | None,
        Option(
            help=f"A TOML file, or one of: {', '.join(BUILT_IN)}. "
            "By default starter, or finetune with --from."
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
        outcome = run_job(job, bar.show)
    if outcome:
        report_file = work_folder(out) / "report.html"
        say(f"{out}: finished; see {report_file}. Scores on {outcome.scored_on}:")
        _print_scores(outcome.summary)
        if outcome.verdict:
            say(outcome.verdict)


@app.command()
def evaluate(
    data: Folders,
    model: Annotated[str, Option(help="Any model that `evseg segment` takes.")] = "starter",
    tumor_class: TumorClass = None,
    trust: Trust = False,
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
            tumor_class=tumor_class,
            trust=trust,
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


@bank_app.command()
def sheets(
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the sheets.")],
    count: Annotated[int, Option(min=1, help="How many patches with tumor to show.")] = 180,
    artifacts: Annotated[int, Option(min=0, help="How many copies get an artifact.")] = 0,
    mpp: Mpp = None,
    tumor_values: TumorValues = None,
) -> None:
    """Make contact sheets, an instruction and a schema, for a model or a pathologist."""
    from training.data.patches import load_patches
    from training.evidence.sheets import write_sheets

    with plain_failures():
        # Only the added artifacts are sized in microns.
        patches = load_patches(data, mpp=mpp, tumor_values=tumor_values, need_mpp=artifacts > 0)
        written = write_sheets(patches, out, count=count, artifacts=artifacts)
    say(f"{out}: {written} sheets. Hand them over with instruction.md and schema.json.")


@bank_app.command()
def build(
    answers: Annotated[list[Path], Argument(help="Files of records, or folders of them.")],
    out: Annotated[Path, Option(help="The bank, a JSON file.")],
    positive: Annotated[int, Option(min=1, max=MAX_STATEMENTS, help="At most so many.")] = 96,
    negative: Annotated[int, Option(min=1, max=MAX_STATEMENTS, help="At most so many.")] = 24,
    mimics: Annotated[
        int,
        Option(min=0, max=MAX_STATEMENTS // 2, help="Also so many that describe benign tissue."),
    ] = 0,
    author: Annotated[str, Option(help="For records that name none.")] = "unknown",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Screen, filter and select statements. What is dropped is listed on stderr, with why."""
    from training.evidence.builder import build_bank

    with plain_failures():
        if out.exists() and not overwrite:
            raise EvsegError(f"{out}: exists already. Choose another --out, or add --overwrite.")
        negative = min(negative, MAX_STATEMENTS - mimics)
        built = build_bank(
            answers, positive=positive, negative=negative, mimics=mimics, author=author
        )
        with writing(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            built.bank.write(out)
    for dropped in built.dropped:
        what = f'"{dropped.text}"' if dropped.text else "the record"
        say(f"{dropped.where}: dropped {what}: {dropped.reason}.")
    kinds = Counter("statements" if dropped.text else "records" for dropped in built.dropped)
    say(
        f"Of {built.records} records, {kinds['records']} were dropped. Of the others' statements, "
        f"{kinds['statements']} were dropped and {built.spare} were not chosen."
    )
    print(f"{out}: {_counts(built.bank)}")


@bank_app.command()
def show(
    bank: Annotated[str, Argument(help="A bank's file, or a model.")] = "starter",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print a bank's statements, each with its origin."""
    with plain_failures():
        is_file = Path(bank).is_file() or bank.lower().endswith(".json")
        shown = read_bank(Path(bank)) if is_file else open_bundle(bank).bank
    if as_json:
        print(json.dumps(shown.model_dump(), indent=1))
        return
    print(_counts(shown))
    for title, statements in (("Positive", shown.positive), ("Negative", shown.negative)):
        print(f"\n{title}")
        for number, statement in enumerate(statements, 1):
            print(f"{number:3}. {statement.text}\n     ({statement.origin})")
            if statement.reading:
                for is_tumor in (False, True):
                    print(f"     {track_record(statement.reading, is_tumor=is_tumor)}")


def _counts(bank: Bank) -> str:
    return (
        f"{len(bank.positive)} positive statements, {len(bank.negative)} negative statements "
        f"and {len(bank.templates)} templates"
    )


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
