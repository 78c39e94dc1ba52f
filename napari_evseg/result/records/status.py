"""How far a slide has come, and what keeps its numbers from being whole."""

from enum import StrEnum
from typing import Self


class Status(StrEnum):
    """The state of a result, or of a cohort's slide. It is also the text that users read."""

    is_damaged: bool
    is_unfinished: bool
    is_partly_unreadable: bool

    COMPLETE = "complete"
    PARTLY_UNREADABLE = "partly unreadable", False, False, True
    UNFINISHED = "unfinished", False, True, False
    UNFINISHED_AND_UNREADABLE = "unfinished and partly unreadable", False, True, True
    DAMAGED = "damaged", True, False, False
    DAMAGED_AND_UNREADABLE = "damaged and partly unreadable", True, False, True
    DAMAGED_AND_UNFINISHED = "damaged and unfinished", True, True, False
    EVERY_FAULT = "damaged and unfinished and partly unreadable", True, True, True
    NO_TISSUE = "no tissue"
    """The result is complete, and measuring it found no tissue."""
    PENDING = "pending"
    """A cohort's slide has not been begun."""
    FAILED = "failed"
    """The last run of a cohort's slide failed."""
    MEASURING = "measuring"
    """The panel does not have the numbers of a cohort's slide yet."""

    def __new__(
        cls, text: str, damaged: bool = False, unfinished: bool = False, unreadable: bool = False
    ) -> Self:
        status = str.__new__(cls, text)
        status._value_ = text
        status.is_damaged, status.is_unfinished = damaged, unfinished
        status.is_partly_unreadable = unreadable
        return status

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def of(cls, *, damaged: bool, unfinished: bool, unreadable: bool) -> Self:
        """Return the status of a result that has just these faults."""
        return next(
            status
            for status in cls
            if (status.is_damaged, status.is_unfinished, status.is_partly_unreadable)
            == (damaged, unfinished, unreadable)
        )

    @property
    def worst(self) -> "Status":
        """The status that names only the most serious of this one's faults."""
        if self.is_damaged:
            return Status.DAMAGED
        return Status.UNFINISHED if self.is_unfinished else self
