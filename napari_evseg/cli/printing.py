"""What the commands print. They write mm2 for mm², which some consoles cannot show."""

from collections.abc import Iterable

from src_models.support.terminal import say


def print_outcome(text: str) -> None:
    """Print to stdout."""
    print(_plain(text), flush=True)


def print_remark(text: str) -> None:
    """Print to stderr."""
    say(_plain(text))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_remark(f"warning: {warning}")


def _plain(text: str) -> str:
    return text.replace("²", "2")
