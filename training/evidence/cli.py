"""The `bank` commands."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from src_models.errors import EvsegError, writing
from src_models.evseg.bundle import open_bundle
from src_models.evseg.evidence.bank import MAX_STATEMENTS, Bank, read_bank
from src_models.evseg.evidence.readings import track_record
from src_models.support.terminal import new_app, plain_failures, say
from training.options import Data, Mpp, TumorValues

app = new_app("Make contact sheets, build an evidence bank, or show one.")


@app.command()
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


@app.command()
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
    """Screen, filter and select statements. Says on stderr what it dropped, and why."""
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


@app.command()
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
                print(f"     {track_record(statement.reading)}")


def _counts(bank: Bank) -> str:
    return (
        f"{len(bank.positive)} positive statements, {len(bank.negative)} negative statements "
        f"and {len(bank.templates)} templates"
    )
