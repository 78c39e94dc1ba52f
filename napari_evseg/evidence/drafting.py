"""A bank that a user is editing."""

from pathlib import Path
from typing import Literal

from src_models.errors import EvsegError, writing
from src_models.evseg.bundle import CONFIG, EVIDENCE
from src_models.evseg.evidence.bank import MAX_STATEMENTS, MAX_TEXT, Bank, Statement

Kind = Literal["positive", "negative"]
AUTHOR = "typed in the viewer, not grounded"


class Draft:
    def __init__(self, bank: Bank) -> None:
        self.bank = self._saved = bank

    @property
    def is_saved(self) -> bool:
        return self.bank == self._saved

    @property
    def rows(self) -> list[tuple[Kind, Statement]]:
        kinds: tuple[Kind, ...] = "positive", "negative"
        return [(kind, statement) for kind in kinds for statement in getattr(self.bank, kind)]

    def add(self, kind: Kind, text: str) -> int:
        """Returns its row."""
        rows, statement = self.rows, self._checked(text, self.rows)
        if len(getattr(self.bank, kind)) >= MAX_STATEMENTS:
            raise EvsegError(
                f"A bank holds {MAX_STATEMENTS:,} {kind} statements. Remove one first."
            )
        self._keep([*rows, (kind, statement)])
        return self.rows.index((kind, statement))

    def reword(self, row: int, text: str) -> None:
        rows = self.rows
        kind, older = rows.pop(row)
        if " ".join(text.split()) != older.text:
            newer = self._checked(text, rows).model_copy(update={"field": older.field})
            self._keep([*rows[:row], (kind, newer), *rows[row:]])

    def remove(self, row: int) -> None:
        rows = self.rows
        kind, _ = rows.pop(row)
        if len(getattr(self.bank, kind)) == 1:
            raise EvsegError(f"A bank needs one {kind} statement. Add another first.")
        self._keep(rows)

    def save(self, path: Path) -> None:
        if path.name == EVIDENCE and path.with_name(CONFIG).exists():
            raise EvsegError(f"{path}: belongs to a model, which needs it. Choose another name.")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self.bank.write(path)
        self._saved = self.bank

    def _keep(self, rows: list[tuple[Kind, Statement]]) -> None:
        kinds = "positive", "negative"
        kept = {kind: tuple(one for its, one in rows if its == kind) for kind in kinds}
        self.bank = self.bank.model_copy(update=kept)

    def _checked(self, text: str, others: list[tuple[Kind, Statement]]) -> Statement:
        text = " ".join(text.split())
        if not 0 < len(text) <= MAX_TEXT:
            raise EvsegError(f"Type a statement of up to {MAX_TEXT:,} characters.")
        if text.casefold().rstrip(".") in {one.text.casefold().rstrip(".") for _, one in others}:
            raise EvsegError("The bank has that statement already.")
        return Statement(text=text, author=AUTHOR)
