"""Is what is shown true? A reader judges shown statements, mixed with random ones.

python benchmarks/reader_study.py prepare DATA ATLAS_SLIDES --out study
python benchmarks/reader_study.py score study

The regions are those of false_regions.py, and of fields from other labs. The reader gets
study/sheets and nothing else, and writes lines such as `12 a true` into text files in
study/verdicts. A verdict is true, false or unsure, and unsure counts as not true.
"""

import csv
import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import typer
from false_regions import cases
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.evidence.wording import only_shown
from napari_evseg.slides import sample
from src_models.evseg.evidence.scoring import LEAST_AREA_MM2

FIELDS, OF_A_SLIDE = 90, 10
LEAST_MICRONS, MOST_MICRONS, SIDE, A_SHEET = 220, 500, 540, 4
app = typer.Typer()


def picture_of(slide: evseg.Slide, result: evseg.Result, index: int) -> Image.Image:
    """Draw a region with its outline. Of a large one, draw the part that lies deepest inside it."""
    regions = result.regions()
    x0, y0, x1, y1 = regions[index].bbox
    zoom, rim = slide.mpp / result.mpp, MOST_MICRONS / result.mpp
    first = np.maximum(0, np.array([x0, y0]) * zoom - rim).astype(int)
    last = (np.array([x1, y1]) * zoom + rim).astype(int)
    parts = ndimage.label(result.mask[0][first[1] : last[1], first[0] : last[0]].compute())[0]
    own = parts == parts[*(result.frame.pixel_at(regions.point_in(index)) - first[::-1])]
    microns = np.clip(1.2 * max(x1 - x0, y1 - y0) * slide.mpp, LEAST_MICRONS, MOST_MICRONS)
    cover = ndimage.uniform_filter(own.astype(np.float32), int(microns / result.mpp))
    deepest = np.argwhere(cover > 0.999 * cover.max())
    centre = (deepest[np.abs(deepest - deepest.mean(0)).sum(1).argmin()][::-1] + first) / zoom
    size = np.minimum(int(microns / slide.mpp), (slide.width, slide.height))
    left, top = np.clip(centre - size / 2, 0, (slide.width, slide.height) - size).astype(int)
    pixels = slide.levels[0][top : top + size[1], left : left + size[0]].compute()
    shown = tuple((size * SIDE / size.max()).astype(int).tolist())
    picture = np.array(Image.fromarray(pixels).resize(shown, Image.Resampling.BICUBIC))
    box = np.array([left, top, left + size[0], top + size[1]]) * zoom
    box = np.clip(box - np.tile(first, 2), 0, own.shape[::-1] * 2)
    inside = np.asarray(Image.fromarray(own).resize(shown, box=tuple(box.tolist())))
    picture[inside & ~ndimage.binary_erosion(inside, iterations=2, border_value=1)] = 0, 220, 0
    return Image.fromarray(picture)


def regions_of(data: Path, atlas: Path, name: str, out: Path) -> Iterator[tuple[Any, ...]]:
    """Yield random regions of each slide that have a statement, then the largest of some fields."""
    model, rng, root = evseg.load_model(name), np.random.default_rng(0), data / "fields/other-labs"
    for _, slide, result, true, false in cases(atlas, data / "slides" / sample.NAME, name, out):
        speaks = result.regions().strengths.any(1)
        for kind, indices in (("true regions", true), ("false regions", false)):
            for index in rng.permutation(indices[speaks[indices]])[:OF_A_SLIDE]:
                yield kind, slide, result, int(index)
    with (root / "patches.csv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table) if row["half"] == "report"]
    for number in rng.permutation(len(rows))[:FIELDS]:
        slide = evseg.open_slide(root / rows[number]["image"], mpp=float(rows[number]["mpp"]))
        result = evseg.segment(slide, out / f"{number}.zarr", model=model, detect_tissue=False)
        if result.regions().count_from(LEAST_AREA_MM2):
            yield "fields of other labs", slide, result, 0


@app.command()
def prepare(data: Path, atlas: Path, out: Path = Path("study"), model: str = "starter") -> None:
    """Write the sheets of one model, and the key that the reader must not see."""
    warnings.simplefilter("ignore")
    rng, key, pictures = np.random.default_rng(0), [], []
    for kind, slide, result, index in regions_of(data, atlas, model, out / "results"):
        region, asked = result.regions()[index], []
        for side in ("positive", "negative"):
            shown = [statement["text"] for statement in only_shown(getattr(region, side))]
            others = [
                statement["text"] for statement in getattr(region, side) if not statement["shown"]
            ]
            asked += [(text, side, "shown") for text in shown]
            asked += [(text, side, "random") for text in rng.permutation(others)[: bool(shown)]]
        key.append({"kind": kind, "asked": [asked[at] for at in rng.permutation(len(asked))]})
        pictures.append(picture_of(slide, result, index))
    numbers = [number for number, item in enumerate(key) if item["asked"]]
    (sheets := out / "sheets").mkdir(exist_ok=True)
    for start in range(0, len(numbers), A_SHEET):
        sheet, lines = Image.new("RGB", (2 * SIDE + 8, 2 * SIDE + 8), "white"), []
        for place, number in enumerate(numbers[start : start + A_SHEET]):
            corner = place % 2 * (SIDE + 8), place // 2 * (SIDE + 8)
            sheet.paste(pictures[number], corner)
            label = {"font": ImageFont.load_default(22), "stroke_width": 3, "stroke_fill": "white"}
            ImageDraw.Draw(sheet).text(corner, str(number), "black", **label)
            texts = zip(ascii_lowercase, key[number]["asked"], strict=False)
            lines += [f"{number} {letter}  {text}\n" for letter, (text, *_) in texts]
        sheet.save(sheets / f"{start // A_SHEET:02}.png")
        (sheets / f"{start // A_SHEET:02}.txt").write_text("".join(lines), encoding="utf-8")
    (out / "key.json").write_text(json.dumps(key), encoding="utf-8")
    print(f"{len(key)} regions, of which {len(numbers)} have a shown statement")


@app.command()
def score(study: Path) -> None:
    """Print how many of the shown and of the random statements the reader found true."""
    lines = (line for path in study.glob("verdicts/*.txt") for line in path.read_text().split("\n"))
    verdicts = {
        (int(n), letter): word for n, letter, word in (line.split() for line in lines if line)
    }
    groups = defaultdict(list)
    for number, item in enumerate(json.loads((study / "key.json").read_text(encoding="utf-8"))):
        for letter, (text, side, why) in zip(ascii_lowercase, item["asked"], strict=False):
            own = [f"  {text}"] if why == "shown" else []
            for group in ("all", side, f"{side}, in {item['kind']}", *own):
                groups[why, group].append(verdicts[number, letter])
    for (why, group), words in sorted(groups.items(), reverse=True):
        true, unsure = (words.count(word) / len(words) for word in ("true", "unsure"))
        print(f"{why}: {true:4.0%} true and {unsure:3.0%} unsure of {len(words):3}  {group}")


if __name__ == "__main__":
    app()
