"""A closed slide and a released result hold no pixels and no files. This needs no torch."""

import gc
import shutil
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import shapely
import synthetic
import tifffile
from PIL import Image

import napari_evseg as evseg
from napari_evseg.slides.readers.flat import FlatReader
from napari_evseg.slides.tissue import detect_tissue
from src_models.support.progress import outcome
from src_models.windows import Box

PIXELS = synthetic.paint(synthetic.layout(1100, 1100, [(100, 100, 1000, 1000)]))
WRITERS = {
    "tiled.tif": lambda path: synthetic.write_slide(path, PIXELS, compression=None),
    "tiled.ome.tif": lambda path: tifffile.imwrite(path, PIXELS, tile=(256, 256)),
    "strips.tif": lambda path: tifffile.imwrite(path, PIXELS, compression="zstd", rowsperstrip=64),
    "flat.jpg": lambda path: Image.fromarray(PIXELS).save(path),
}


@pytest.fixture
def traced_bytes():
    """Gives the bytes that Python and NumPy hold, of those that were taken during the test."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


@pytest.fixture
def pictures(monkeypatch):
    """Each picture that Pillow has decoded, weakly, since its memory cannot be traced."""
    decoded, decode = [], FlatReader._decode

    def noting(reader, file):
        decoded.append(weakref.ref(picture := decode(reader, file)))
        return picture

    monkeypatch.setattr(FlatReader, "_decode", noting)
    return decoded


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-2.zip", tmp_path)
    return tmp_path / "case.ome.zarr"


def written(folder, name):
    WRITERS[name](folder / name)
    return folder / name


def look_at(slide):
    for level in slide.display_levels:
        level.compute(scheduler="synchronous")
    outcome(detect_tissue(slide))
    return slide


def is_open(path):
    return any(Path(file.path) == path.resolve() for file in psutil.Process().open_files())


@pytest.mark.parametrize("name", WRITERS)
def test_a_closed_slide_holds_nothing_while_it_is_still_referred_to(
    tmp_path, name, pictures, request
):
    path = written(tmp_path, name)
    look_at(evseg.open_slide(path, mpp=1)).close()  # So that every import is done.
    traced_bytes = request.getfixturevalue("traced_bytes")
    slide = look_at(evseg.open_slide(path, mpp=1))
    assert traced_bytes() > PIXELS.nbytes
    slide.close()
    assert not is_open(path)
    assert not any(picture() for picture in pictures)
    assert not slide.remembered
    slide.display_levels[0].compute()  # A viewer may still ask.
    gc.collect()
    assert traced_bytes() < PIXELS.nbytes / 10
    assert not any(picture() for picture in pictures)
    assert (slide.width, slide.mpp) == (1100, 1)


def test_a_read_that_is_under_way_when_the_slide_closes_leaves_nothing(tmp_path, pictures):
    slide = evseg.open_slide(written(tmp_path, "flat.jpg"))
    began, closed, read = threading.Event(), threading.Event(), slide.reader.read

    def delayed(level, box):
        began.set()
        assert closed.wait(10)
        return read(level, box)

    slide.reader.read = delayed
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(slide.tiles.read, 0, Box(0, 0, 600, 600))
        assert began.wait(10)
        slide.close()
        closed.set()
        assert np.abs(reading.result().astype(int) - PIXELS[:600, :600]).mean() < 8
    assert {picture() for picture in pictures} == {None}


def test_reading_a_closed_slide_says_that_it_is_closed(tmp_path):
    with evseg.open_slide(written(tmp_path, "tiled.tif")) as slide:
        assert slide.reader.name == "openslide"
    with pytest.raises(evseg.EvsegError, match=r"tiled\.tif: has been closed"):
        slide.levels[-1].compute()


def test_a_released_result_holds_no_pixels_and_stays_usable(stored, request):
    def read():
        return [np.asarray(level) for level in arrays]

    result = evseg.open_result(stored)
    arrays = [*result.mask, *result.probability, *result.coverage, *result.corrections]
    expected, area = read(), result.tissue_area_mm2
    result.release()
    traced_bytes = request.getfixturevalue("traced_bytes")
    read()
    corrections = weakref.ref(result.read_log())
    gc.collect()
    held = traced_bytes()
    result.release()
    assert held - traced_bytes() > sum(values.nbytes for values in expected)
    assert corrections() is None

    for again, values in zip(read(), expected, strict=True):
        np.testing.assert_array_equal(again, values)
    assert result.tissue_area_mm2 == area
    revision = result.read_log().revision
    result.release()
    result.editor.mark_area(shapely.box(0, 0, 20, 20), "tumor", "polygon")
    assert result.read_log().revision == revision + 1
    assert result.editor.undo()


def test_nothing_keeps_a_slide_or_a_result_alive_once_it_is_dropped(stored):
    slide, result = (
        look_at(evseg.open_slide(stored.with_name("case.tif"))),
        evseg.open_result(stored),
    )
    np.asarray(result.mask[0] + result.corrections[0])
    assert result.regions()
    dropped = [weakref.ref(one) for one in (slide, result, result._store, result._store.log)]
    slide.close()
    del slide, result
    gc.collect()
    assert [one() for one in dropped] == [None] * 4
