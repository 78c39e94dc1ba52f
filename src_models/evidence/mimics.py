"""The benign tissues that a mimic statement can name, known by the words that it uses."""

from src_models.evidence.artifacts import first_named

# The first match wins, since glands and lymphocytes are often placed within a stroma.
_WORDS = {
    "Lymphocytes": r"lympho\w+",
    "Necrosis": r"necro\w+|dead",
    "Normal epithelium": r"glands?|epitheli\w+|crypts?",
    "Alveoli": r"alveol\w+",
    "Fat": r"fat|adipo\w+",
    "Mucus": r"muc(us|in)",
    "Muscle": r"muscle",
    "Stroma": r"stroma\w*|collagen\w*",
}


def tissue_named(text: str) -> str | None:
    """The class of tissue that a statement speaks of, or None."""
    return first_named(_WORDS, text)
