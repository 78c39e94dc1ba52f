"""What simulated dabs gain: by teaching, and by a random forest on colour and texture.

python benchmarks/teaching.py DATA [--set masks/choose] [--keep FOLDER] [--plot FILE.png]
    [--features ENCODER] [--only SLIDE...] [--no-forest]

DATA holds slides/ and the set of patches, each organ of which is laid out as a slide. The sample is
scored with the test patches alone. With --keep, the segmented slides are used again. With
--features, teaching uses that encoder's features, on the same mask by the starter.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from layouts import MPP, UNKNOWN, Layout, laid_out, rows_of, sample
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.annotations.geometry import outline
from napari_evseg.slides.tissue import TISSUE
from napari_evseg.teaching.aids import where_next
from napari_evseg.teaching.steps import set_learning
from src_models.windows import Box

DABS, RADIUS_MICRONS, STRIDE = 20, 45, 4
"""Dabs are placed, and masks are scored, on every STRIDE-th pixel."""
NEEDS_TEACHING, TEST = 80, "patches/test"
Flags = np.ndarray
Dab = tuple[Flags, bool]
"""Where it lies, and whether it says tumor."""
Chooser = Callable[["Pupil", Flags], tuple[int, int]]


def thinned(values: np.ndarray) -> np.ndarray:
    return values[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]


class Pupil:
    """A copy of a result with Teach on, and the truth."""

    def __init__(self, layout: Layout, scratch: Path) -> None:
        copy = Path(tempfile.mkdtemp(dir=scratch), "copy.ome.zarr")
        self.result = evseg.open_result(shutil.copytree(layout.result, copy))
        self.is_tissue = thinned(self.result.tissue.kinds(self.result.grid.image) == TISSUE)
        self.truth = thinned(layout.truth)
        self.untaught = self.mask = thinned(self.result.mask_at().read(self.result.grid.image))
        self.dabs: list[Dab] = []
        self.scored = self.truth != UNKNOWN
        set_learning(self.result, True)

    def disc(self, row: int, column: int) -> Flags:
        y, x = np.ogrid[: self.truth.shape[0], : self.truth.shape[1]]
        return np.hypot(y - row, x - column) <= RADIUS_MICRONS / MPP / STRIDE

    def mark(self, flags: Flags, is_tumor: bool, tissue: str | None = None) -> None:
        scale = tuple(STRIDE * side for side in self.result.frame.downsample)
        area = outline(flags, Box(0, 0, *flags.shape), scale)
        self.result.editor.mark_area(area, "tumor" if is_tumor else "background", "brush", tissue)

    def dab(self, row: int, column: int, *, is_wrong: bool = False) -> None:
        """A dab stops at the true border, and nothing within its whole disc is scored."""
        disc, label = self.disc(row, column), self.truth[row, column]
        self.dabs.append((disc & (self.truth == label), bool(label) != is_wrong))
        self.mark(*self.dabs[-1])
        self.scored = self.scored & ~disc
        mask = self.result.mask_at()
        whole = np.zeros(self.result.shapes[0], bool)
        for box in map(mask.extent, mask.cells()):
            whole[box.slices] = mask.read(box)
        self.mask = thinned(whole)

    def miou(self, mask: Flags) -> float:
        ours, true = mask[self.scored], self.truth[self.scored] == 1
        pairs = (ours, true), (~ours, ~true)
        return float(50 * sum((a & b).sum() / max(1, (a | b).sum()) for a, b in pairs))


def deepest(flags: list[Flags]) -> tuple[int, int]:
    depth = np.max([ndimage.distance_transform_cdt(np.pad(kind, 1)) for kind in flags], 0)[
        1:-1, 1:-1
    ]
    depth = ndimage.uniform_filter(depth.astype(np.float32), 5) * (depth > 0)
    return divmod(int(depth.argmax()), depth.shape[1])


def largest_error(pupil: Pupil, free: Flags) -> tuple[int, int]:
    return deepest([free & (pupil.truth == label) & (pupil.mask != label) for label in (0, 1)])


def suggested(pupil: Pupil, _: Flags) -> tuple[int, int]:
    """Where next? is asked again while it goes to a spot whose truth is not known."""
    shown = []
    while point := where_next(pupil.result, shown):
        row, column = (place // STRIDE for place in pupil.result.frame.pixel_at(point))
        if pupil.scored[row : row + 1, column : column + 1].any():
            return row, column
        shown.append(point)
    raise RuntimeError("No spot is left.")


def at_random(pupil: Pupil, free: Flags) -> tuple[int, int]:
    return tuple(np.random.default_rng(len(pupil.dabs)).choice(np.argwhere(free)))


def filters_of(pixels: np.ndarray) -> np.ndarray:
    """Smoothed colour, edges and texture of each channel at 2.8 to 22 microns, as in QuPath."""
    from skimage.feature import multiscale_basic_features

    halved = ndimage.uniform_filter(pixels, (2, 2, 1))[::2, ::2]
    planes = [
        multiscale_basic_features(halved[..., channel], sigma_min=sigma, sigma_max=sigma)[
            1::2, 1::2
        ]
        for channel in range(3)
        for sigma in (1, 2, 4, 8)
    ]
    return np.concatenate([plane.astype(np.float32) for plane in planes], -1)


def forest_mask(filters: np.ndarray, pupil: Pupil) -> Flags:
    """It knows only the dabs, as a pixel classifier does."""
    from sklearn.ensemble import RandomForestClassifier

    filters = filters[: pupil.truth.shape[0], : pupil.truth.shape[1]]
    rows = np.concatenate([filters[flags] for flags, _ in pupil.dabs])
    labels = np.concatenate([np.full(flags.sum(), is_tumor) for flags, is_tumor in pupil.dabs])
    forest = RandomForestClassifier(50, class_weight="balanced", random_state=0).fit(rows, labels)
    mask, wanted = np.zeros(pupil.truth.shape, bool), pupil.scored & pupil.is_tissue
    mask[wanted] = forest.predict(filters[wanted])
    return mask


def curves(layout: Layout, scratch: Path, choose: Chooser, *, with_forest: bool) -> dict:
    """The mIoU outside the dabs, of the model alone, of teaching and of the forest.

    `swing` is the most that one dab after the fifth changed the area, in percent of the smaller.
    """
    pupil, filters = Pupil(layout, scratch), filters_of(layout.pixels) if with_forest else None
    model = pupil.miou(pupil.mask)
    found = {"model": {0: model}, "teach": {0: model}, "forest": {}}
    areas = []
    for count in range(1, DABS + 1):
        pupil.dab(*choose(pupil, pupil.scored & pupil.is_tissue))
        areas.append(max(1, pupil.mask.sum()))
        found["model"][count] = pupil.miou(pupil.untaught)
        found["teach"][count] = pupil.miou(pupil.mask)
        if with_forest and count in (2, 5, 10, 15, 20):
            found["forest"][count] = pupil.miou(forest_mask(filters, pupil))
    right = pupil.mask
    pupil.dab(
        *at_random(pupil, pupil.scored & pupil.is_tissue & (right == pupil.truth)), is_wrong=True
    )
    swing = 100 * np.expm1(np.abs(np.diff(np.log(areas[4:]))).max())
    return found | {"wrong": pupil.miou(pupil.mask) - pupil.miou(right), "swing": swing}


def gain(found: dict, count: int) -> float:
    return found["teach"][count] - found["model"][count]


def plot(all_found: dict[str, dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.6), layout="constrained")
    axes = figure.subplots(2, 3, sharex=True, sharey=True)
    looks = {"teach": ("Teach", "-"), "model": ("The model alone", ":")}
    for axis, (name, found) in zip(axes.flat, all_found.items(), strict=False):
        for key, (label, line) in (looks | {"forest": ("Random forest", "--o")}).items():
            axis.plot(*zip(*found[key].items(), strict=True), line, label=label, markersize=3)
        axis.set(title=name.capitalize(), xticks=range(0, DABS + 1, 5), ylim=(0, 100))
    axes[0, 0].legend(frameon=False, loc="lower right")
    figure.supxlabel("Dabs")
    figure.supylabel("mIoU outside the dabs")
    figure.savefig(path, dpi=100)


def main(options: argparse.Namespace, scratch: Path) -> None:
    folder, rows = options.keep or scratch, rows_of(options.data / options.set)
    folder.mkdir(parents=True, exist_ok=True)
    choose = {"errors": largest_error, "next": suggested, "random": at_random}[options.place]
    all_found, with_forest = {}, options.place != "next" and not options.no_forest
    print("| Slide | Model | 5 dabs | 20 dabs | Wrong one | Swing | Forest, 5 | Forest, 20 |")
    organs = [*dict.fromkeys(row["organ"] for row in rows)]
    for name in options.only or ([*organs, "sample"] if options.set == TEST else organs):
        own = [row for row in rows if row["organ"] == name]
        if name == "sample":
            layout = sample(folder, options.data, options.features)
        elif own:
            layout = laid_out(folder, name, own, features=options.features)
        else:
            raise SystemExit(f"{name}: is none of {', '.join(organs)} or sample.")
        found = all_found[name] = curves(layout, scratch, choose, with_forest=with_forest)
        gains = [f"{value:+.2f}" for value in (gain(found, 5), gain(found, DABS), found["wrong"])]
        gains.append(f"{found['swing']:.0f}%")
        forest = [f"{found['forest'].get(count, np.nan):.1f}" for count in (5, DABS)]
        print("|", " | ".join([name, f"{found['model'][0]:.1f}", *gains, *forest]), "|", flush=True)
    weak = [found for found in all_found.values() if found["model"][0] < NEEDS_TEACHING]
    mean = np.mean([gain(found, DABS) for found in weak]) if weak else np.nan
    print(f"Mean gain of {DABS} dabs on the {len(weak)} slides under {NEEDS_TEACHING}: {mean:+.1f}")
    print(f"Least gain of 5 dabs: {min(gain(found, 5) for found in all_found.values()):+.2f}")
    if options.plot:
        plot(all_found, options.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", default=TEST)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--features")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--no-forest", action="store_true")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--place", choices=("errors", "next", "random"), default="errors")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
