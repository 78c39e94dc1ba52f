"""Users' text in CSV files."""


def as_cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
