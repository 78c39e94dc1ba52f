"""What the name of a class means. Every command and the panel ask here."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from napari_evseg.annotations.contents import UNCLASSIFIED, ShapeNames, class_key, listed
from napari_evseg.annotations.xml_formats import unnumbered
from src_models.errors import EvsegError, option

Role = Literal["tumor", "background", "ignore", "unclassed", "starred", "unknown"]
"""`background` is not tumor. A class is `starred` if it ends in *, so that QuPath ignores it."""

_NO_TUMOR = re.compile(r"\b(no|not|non) ?(tumor(al|ous)?|cancer(ous)?|malignant|neoplastic)\b")
_BESIDE_TUMOR = re.compile(r"tumor (associated |infiltrating )?(stroma|necrosis|lymphocytes?)")
_LIKE_TUMOR = re.compile(
    r"tumor|cancer|carcino|[kc]arzinom|malign|neoplas|metasta|invas|dysplas|atypi|lesion|gleason"
    r"|in situ|(?<!str)oma(s|ta)?\b|\b([dl]?cis|idc|ilc|[a-z]?[shr]cc|ca|mets?|pdac|luad|lusc)\b"
)
_TISSUE = re.compile(
    r"(normal|benign|healthy|background|glass|other|stromal?|connective|fibrosis|fibroblast"
    r"|collagen|desmoplasia|lymphocyte|lymphoid|til|immune|inflammation|inflammatory|macrophage"
    r"|necrosis|necrotic|debris|fat|adipose|adipocyte|muscle|muscularis|mucus|mucin|blood|vessel"
    r"|ha?emorrhage|nerve|cartilage|bone|lumen|gland|crypt|mucosa|submucosa|dermis|epidermis)s?"
)
_QUALIFIER = re.compile(
    r"(tissue|cell|area|region|aggregate|infiltrate|smooth|skeletal|dense|loose|dark|pale|and"
    r"|positive|negative)s?"
)


@dataclass(frozen=True)
class ClassChoice:
    """The classes that the user has named as tumor, as ones to ignore, and as not tumor.

    Once some are named as tumor, the rest is not tumor, unless its name suggests tumor too.
    """

    tumor: Sequence[str] = ()
    ignored: Sequence[str] = ()
    other: Sequence[str] = ()

    def role_of(self, names: ShapeNames) -> Role:
        """Decide what a shape is, by the user's choice first and then by its names."""
        keys = _keys(names)
        chosen: dict[Role, Sequence[str]] = {
            "ignore": self.ignored,
            "background": self.other,
            "tumor": self.tumor,
        }
        for candidates in (names.keys, keys):  # "Grade 2" is closer than "Grade".
            for role, given in chosen.items():
                if candidates & set(map(class_key, given)):
                    return role
        if "ignore" in keys:
            return "ignore"
        if names.label.endswith("*"):
            return "starred"
        if "tumor" in keys:
            return "tumor"
        if may_be_tumor(str(names)):
            return "unknown"
        if is_known_tissue(names.group):
            return "background"
        if UNCLASSIFIED in keys:
            return "unclassed"
        return "background" if self.tumor else "unknown"

    def check(self, found: Collection[ShapeNames], source: object) -> None:
        """Refuse a choice that is misspelt, or that leaves a class of the file unknown."""
        self.check_spelling(found, source)
        if unknown := [str(names) for names in found if self.role_of(names) == "unknown"]:
            raise EvsegError(
                f"{source}: it is not known whether these classes are tumor: {listed(unknown)}. "
                f"Name each one that is with {option('tumor_class')}, and each one that is not "
                f"with {option('other_class')}. {_listing(found)}"
            )

    def check_spelling(self, found: Collection[ShapeNames], source: object) -> None:
        """Refuse a chosen class that no shape has."""
        keys = {key for names in found for key in _keys(names)}
        for name in (*self.tumor, *self.ignored, *self.other):
            if class_key(name) not in keys:
                raise EvsegError(f"{source}: no annotation has the class {name}. {_listing(found)}")


def may_be_tumor(name: str) -> bool:
    """Whether a name has a word for tumor that it does not deny, as "invasive carcinoma" has."""
    text = re.sub(r"[\s_-]+", " ", class_key(name))
    if _BESIDE_TUMOR.fullmatch(text.rstrip("0123456789 ")) or text.endswith("(not tumor)"):
        return False
    return bool(_LIKE_TUMOR.search(_NO_TUMOR.sub("", text)))


def is_known_tissue(name: str) -> bool:
    """Whether a name plainly means something other than tumor, as "Smooth muscle" does."""
    words = re.findall(r"[^\W\d_]+", class_key(name))
    text = " ".join(words)
    if may_be_tumor(name) or not words:
        return False
    if _NO_TUMOR.search(text) or _BESIDE_TUMOR.fullmatch(text) or words[0] in ("normal", "benign"):
        return True
    nouns = [word for word in words if not _QUALIFIER.fullmatch(word)]
    return bool(nouns) and all(map(_TISSUE.fullmatch, nouns))


def _keys(names: ShapeNames) -> set[str]:
    return names.keys | {stem for key in names.keys for stem in unnumbered(key)}


def _listing(found: Collection[ShapeNames]) -> str:
    return f"The classes are: {listed(map(str, found))}."
