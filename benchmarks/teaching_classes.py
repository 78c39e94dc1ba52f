"""Five tissue classes, taught with five dabs each on some of Kather's slides and scored on others.

python benchmarks/teaching_classes.py DATA [--keep FOLDER]

The test slides hold no lymphocytes, so two training slides that do are also held out once.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from layouts import Layout, Row, laid_out, rows_of
from scipy import ndimage
from teaching import Pupil, thinned

import napari_evseg as evseg
from napari_evseg.result.records.classes import code_in

TISSUES = "tumor", "stroma", "lymphocytes", "mucosa", "debris", "fat", "glass"
TAUGHT, DABS, HELD_OUT = range(1, 6), 5, ("kather-02", "kather-09")
PATCH_PIXELS, EDGE_PIXELS = 53, 9
"""A patch's side and a dab's radius, on the grid on which dabs are placed."""


def tissue_of(row: Row, size: tuple[int, int]) -> np.ndarray:
    return np.full(size[::-1], TISSUES.index(row["tissue"]), np.uint8)


def slides_of(data: Path, split: str, folder: Path) -> dict[str, Layout]:
    rows = [row for row in rows_of(data / "patches" / split) if row["source"] == "Kather-2016"]
    return {
        case: laid_out(folder, case, [row for row in rows if row["case"] == case], tissue_of)
        for case in sorted({row["case"] for row in rows})
    }


def is_right(pupil: Pupil) -> np.ndarray:
    mask = pupil.result.mask_at()
    codes = thinned(mask.read_classes(pupil.result.grid.image))
    known = {kind.name.casefold() for kind in mask.legend}
    wanted = [code_in(mask.legend, name) if name in known else -1 for name in TISSUES]
    return codes == np.array(wanted + [-1] * (256 - len(wanted)))[pupil.truth]


def teach(pupils: list[Pupil], lesson: Path) -> None:
    """In each round, each class gets a dab where the lesson so far has most of it wrong."""
    rng = np.random.default_rng(0)
    for _ in range(DABS):
        wrong = [~is_right(pupil) for pupil in pupils]
        for tissue in TAUGHT:
            spots = []
            for pupil, errors in zip(pupils, wrong, strict=True):
                own = pupil.truth == tissue
                share = ndimage.uniform_filter((own & errors).astype(np.float32), PATCH_PIXELS)
                share += rng.random(share.shape) / 100
                share *= ndimage.minimum_filter(own & pupil.scored, 2 * EDGE_PIXELS)
                spots.append((share.max(), pupil, divmod(int(share.argmax()), share.shape[1])))
            _, pupil, place = max(spots, key=lambda spot: spot[0])
            pupil.mark(pupil.disc(*place), False, TISSUES[tissue])
            pupil.scored &= ~pupil.disc(*place)
        results = [pupil.result for pupil in pupils]
        evseg.teach(results, lesson=lesson if lesson.exists() else None, save=lesson)
        evseg.teach(results, lesson=lesson)


def score(title: str, training: list[Layout], scored: list[Layout], scratch: Path) -> None:
    lesson = Path(tempfile.mkdtemp(dir=scratch), "kather.lesson.json")
    teach([Pupil(layout, scratch) for layout in training], lesson)
    pupils = [Pupil(layout, scratch) for layout in scored]
    evseg.teach([pupil.result for pupil in pupils], lesson=lesson)
    truth = np.concatenate([pupil.truth.ravel() for pupil in pupils])
    right = np.concatenate([is_right(pupil).ravel() for pupil in pupils])
    shares = {TISSUES[at]: right[truth == at].mean() for at in TAUGHT if (truth == at).any()}
    print(f"{title}, with {pupils[0].result.lesson}:")
    print(" ", ", ".join(f"{name} {share:.1%}" for name, share in shares.items()))
    pooled = right[np.isin(truth, TAUGHT)].mean()
    print(f"  {pooled:.1%} of their pixels; {np.mean([*shares.values()]):.1%} as a mean of classes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (folder := options.keep or Path(name)).mkdir(parents=True, exist_ok=True)
        train, test = (slides_of(options.data, split, folder) for split in ("train", "test"))
        score("The test slides", [*train.values()], [*test.values()], Path(name))
        held_out = [train.pop(case) for case in HELD_OUT]
        score(" and ".join(HELD_OUT), [*train.values()], held_out, Path(name))
