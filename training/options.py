"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
