"""Score the search by words on `phrases.csv`, whose phrases were written before the search was.

    python benchmarks/phrases.py [BANK.json]

A phrase with no meaning is nonsense, and must reach no statement.
"""

import csv
import sys
from pathlib import Path

from napari_evseg.evidence.finding import candidates_of
from napari_evseg.evidence.matching import match
from src_models.evseg.evidence.bank import read_bank

HERE = Path(__file__).parent
BANK = HERE.parent / "training" / "starter_records" / "starter-3" / "bank.json"
NAMES = {
    "angular infiltrating glands": "infiltrating glands",
    "cribriform": "crowded glands",
    "ink": "pen ink",
    "liver plates": "liver",
    "out of focus": "blur",
    "pancreatic islets": "islets",
}
"""The statement of each meaning, where its name is another."""


def main(path: Path) -> None:
    bank = read_bank(path)
    with (HERE / "phrases.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    right: dict[bool, list[bool]] = {True: [], False: []}
    for row in rows:
        index = match(row["phrase"], candidates_of(bank)).statement
        reached = "" if index is None else bank.statements[index].label
        right[bool(row["meaning"])].append(reached == NAMES.get(row["meaning"], row["meaning"]))
        if not right[bool(row["meaning"])][-1]:
            print(f"{row['phrase']}: means {row['meaning'] or 'nothing'}, got {reached or 'none'}")
    print(f"Phrases that reach the right statement: {sum(right[True])} of {len(right[True])}")
    print(f"Nonsense that reaches any: {right[False].count(False)} of {len(right[False])}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else BANK)
