"""How often a sample's 95% intervals hold the full count.

    evseg cells RESULT --all
    python benchmarks/cell_intervals.py RESULT... [--percent 10] [--seeds 100]

A field's nuclei do not depend on what else is counted, so each sample is drawn from the full count.
The `changed` rows draw it by the result's mask, and then measure with another mask, as happens
after a lesson: that of a threshold of 0.8.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import napari_evseg as evseg
from napari_evseg.cells import census as counting
from napari_evseg.cells import sampling
from napari_evseg.measurements.bed import find_bed
from napari_evseg.measurements.measuring import measure_mask
from src_models.support.progress import outcome


def trials(
    result: evseg.Result, threshold: float | None, percent: float, seeds: int
) -> Iterator[tuple]:
    """Yield a place's kind, a quantity, its estimate from one sample, and its true value."""
    mask = result.mask_at(threshold)
    measured = outcome(measure_mask(result, mask, outcome(find_bed(result, mask))))
    full = measured.census
    assert full.source == "all", f"{result.path}: count it with --all first"
    probes = counting._probes(full.weights, full.side)
    parts = outcome(counting._parts_under(mask, probes, []))
    points, parts = np.concatenate([full.points, probes]), np.concatenate([full.parts, parts])
    kept = np.flatnonzero(parts != counting.LEFT_OUT)
    kept = kept[points["field"][kept].argsort(kind="stable")]
    points, parts = points[kept], parts[kept]
    places = [
        (place.kind, place.outline.area, place.areas.cells, place.areas.tumor_mm2)
        for place in measured.places()
    ]
    if measured.stroma_cells:
        places.append(("stroma", measured.bed.outline, measured.stroma_cells, 0))
    frame, tumor = full.weights != 0, sampling.tumor_fields(result)
    for seed in range(seeds):
        weights = sampling.draw(frame, tumor, round(frame.sum() * percent / 100), seed)
        seen = (weights.flat[points["field"]] > 0) | (points["kind"] == counting._PROBE)
        sample = replace(full, weights=weights, points=points[seen], parts=parts[seen])
        for kind, shape, true, tumor_mm2 in filter(lambda place: place[2], places):
            found = sample.within(shape, true.tissue_mm2, tumor_mm2, only_stroma=kind == "stroma")
            for name, value in [*true.counts.items(), ("tumor %", true.tumor_percent)]:
                if value and value.value:  # An interval for no tumor holds it with no merit.
                    yield (
                        kind,
                        name,
                        found and found.counts.get(name, found.tumor_percent),
                        value.value,
                    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+")
    parser.add_argument("--percent", type=float, default=10, help="As 200 mm2 has by default.")
    parser.add_argument("--seeds", type=int, default=100)
    given = parser.parse_args()
    for path in given.results:
        for title, threshold in ("as drawn", None), ("changed", 0.8):
            rows = defaultdict(lambda: defaultdict(list))
            for kind, name, *pair in trials(
                evseg.open_result(path), threshold, given.percent, given.seeds
            ):
                rows[kind][name].append(pair)
            print(f"{path}, {title}: percent held (median half-width in percent of the truth)")
            for kind, row in rows.items():
                cells = []
                for name, pairs in row.items():
                    if known := [(*found, true) for found, true in pairs if found]:
                        _, low, high, true = np.transpose(known)
                        held = np.mean((low <= true + 1e-9) & (true - 1e-9 <= high))
                        cells.append(
                            f"{name} {held:.0%} ({np.median((high - low) / true) / 2:.0%})"
                        )
                withheld = np.mean([not found for found, _ in row["all"]])
                print(f"  {kind:13}{', '.join(cells)}; withheld {withheld:.0%}", flush=True)


if __name__ == "__main__":
    main()
