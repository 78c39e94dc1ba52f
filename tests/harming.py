"""Harm done to a result's files, and every number that it might change. This needs no torch."""

import re
import shutil
import zlib

import numpy as np

import napari_evseg as evseg


class Nearly:
    """Painted again on another kind of CPU, a few pixels round the other way."""

    def __init__(self, pyramid):
        self.values = np.concatenate([level.compute().ravel() for level in pyramid]).astype(int)

    def __eq__(self, other):
        differences = np.abs(self.values - other.values)
        return differences.max() <= 1 and differences.mean() < 1e-3


def numbers_of(result):
    features = result.features
    arrays = [*result.mask, *result.coverage, result.corrections[0]]
    return {
        "pixels": [zlib.crc32(np.ascontiguousarray(array)) for array in arrays],
        "probability": Nearly(result.probability),
        "areas": (result.tumor_area_mm2, result.tissue_area_mm2, result.unreadable_area_mm2),
        "regions": list(result.regions()),
        "summary": (result.summary(), result.threshold, result.warnings),
        "unfamiliar": result.unfamiliar_percent,
        "features": features and zlib.crc32(features.read().values),
    }


def contents_of(path):
    """Each file by its name, but for locks and empty attributes, which hold nothing."""
    files = sorted(file for file in path.rglob("*") if file.is_file() and file.suffix != ".lock")
    contents = {file.relative_to(path).as_posix(): file.read_bytes() for file in files}
    stamp = re.compile(rb'"stamp":"\w+"')
    return {name: stamp.sub(b"", data) for name, data in contents.items() if data != b"{}"}


def cut(file, rng):
    data = file.read_bytes()
    file.write_bytes(data[: rng.integers(len(data))])


def harm_each_file(path, scratch, seed):
    """Delete or cut each file in turn. Returns those after which the result is not complete."""
    rng, expected, incomplete = np.random.default_rng(seed), numbers_of(evseg.open_result(path)), []
    for name in (contents := contents_of(path)):
        harmed = shutil.copytree(path, scratch / "harmed.ome.zarr")
        cut(harmed / name, rng) if rng.random() < 0.5 else (harmed / name).unlink()
        try:
            result = evseg.open_result(harmed)
            status, told = result.status, " ".join(result.warnings)
        except evseg.EvsegError as error:
            status, told = "failed", str(error)
        if status == "complete":
            # Equal bytes give equal numbers, and are quicker to compare.
            assert contents_of(harmed) == contents or numbers_of(result) == expected, name
        else:
            assert "is damaged" in told, name
            incomplete.append(name)
        shutil.rmtree(harmed)
    return incomplete
