import errno
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import shapely
import synthetic
import tifffile
from validators import assert_valid_ome_zarr

import napari_evseg as evseg
from napari_evseg.engine import blocks
from napari_evseg.engine import run as engine
from napari_evseg.engine.run import run_engine
from napari_evseg.result import pyramids
from napari_evseg.result.drawing.painting import coverage_in
from napari_evseg.result.store import files
from napari_evseg.result.writing import Writer
from napari_evseg.slides.tiles import release_freed_memory
from src_models.outputs import FEATURE_SCALE
from src_models.windows import Box


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ome.zarr"


@pytest.fixture
def windows_run(monkeypatch):
    """How often each window reached the model, by its bounds."""
    seen, read = Counter(), engine.ResampledSlide.read

    def counted(image, box):
        if image.downsample[0] == synthetic.MPP:
            seen[box] += 1
        return read(image, box)

    monkeypatch.setattr(engine.ResampledSlide, "read", counted)
    return seen


def assert_same(first, second):
    """Batches of other sizes round differently."""
    for name in ("probability", "mask", "coverage"):
        for ours, theirs in zip(getattr(first, name), getattr(second, name), strict=True):
            differences = np.abs(ours.compute().astype(int) - theirs.compute())
            assert differences.max() <= (0 if name == "coverage" else 1)
            assert differences.mean() < 1e-3
    assert first.tumor_area_mm2 == pytest.approx(second.tumor_area_mm2, rel=1e-3)
    ours, theirs = first.features.read(), second.features.read()
    assert (ours.present != theirs.present).mean() < 1e-3
    both = ours.present & theirs.present
    assert np.abs(ours.values[both] - theirs.values[both]).max() * FEATURE_SCALE < 1.01
    scores = first.unfamiliarity.values, second.unfamiliarity.values
    np.testing.assert_allclose(*scores, rtol=0.01)


def stop_at_first_tumor(slide_path, out, model, **options):
    events = run_engine(evseg.open_slide(slide_path), out, model, **options)
    next(event for event in events if event.mask_changed and event.fraction)
    events.close()
    return evseg.open_result(out)


def test_the_mask_lies_on_the_tumor_up_to_the_far_corner(result, kinds):
    mask, truth = result.mask[0].compute(), kinds[:1000:2, :1402:2] == synthetic.TUMOR
    assert synthetic.iou(mask, truth) > 0.93
    assert synthetic.iou(mask[350:, 500:], truth[350:, 500:]) > 0.93
    assert result.tumor_area_mm2 == pytest.approx(mask.sum() * 4e-6)
    assert result.finished
    assert (result.coverage[0].compute() == 1).all()
    assert_valid_ome_zarr(result.path)


def test_four_cores_give_the_result_of_one(four_threads, slide_path, out, model, result):
    spread = evseg.load_model(model.bundle.folder, device="cpu")
    assert spread.lanes == 4
    assert_same(evseg.segment(slide_path, out, model=spread), result)


def test_a_slide_gives_what_the_same_pixels_give_as_a_patch(tmp_path, out, model):
    pixels = synthetic.paint(np.maximum(1, synthetic.random_layout(np.random.default_rng(1), 270)))
    path = synthetic.write_slide(tmp_path / "a.tif", pixels, synthetic.MPP)
    on_slide = evseg.segment(path, out, model=model).probability[0].compute()
    np.testing.assert_allclose(on_slide, model.segment_image(pixels).probability, atol=1)


def test_each_window_runs_once_across_a_stop_and_the_result_is_the_same(
    slide_path, out, model, result, windows_run
):
    stopped = stop_at_first_tumor(slide_path, out, model)
    assert not stopped.finished
    assert "% of the tissue" in stopped.summary()
    assert_valid_ome_zarr(out)
    assert_same(evseg.segment(slide_path, out, model=model), result)
    evseg.segment(slide_path, out, model=model)
    assert set(windows_run.values()) == {1}
    assert len(windows_run) == (result._store.read("evseg/tissue") > 0).sum()


def test_glass_is_skipped_before_it_is_decoded(tmp_path, out, model):
    kinds = synthetic.layout(1100, 1100, [(0, 0, 300, 300)])
    path = synthetic.write_slide(tmp_path / "a.tif", synthetic.paint(kinds))
    for tile in (3, 12, 24):  # Reading any of these would mark it unreadable.
        synthetic.spoil_tile(path, tile)
    done = evseg.segment(path, out, model=model)
    assert done.finished
    assert done.unreadable_windows == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can start counting a peak anew")
def test_memory_does_not_grow_with_the_slide(tmp_path, model, monkeypatch):
    """The peak of the whole process, so that torch, OpenSlide and the allocator count too."""
    monkeypatch.setattr(blocks, "CACHE_BYTES_A_READER", 2 * 2**20)
    monkeypatch.setattr("napari_evseg.result.pyramids.CHUNK", 256)
    tile = zlib.compress(synthetic.paint(np.ones((256, 256), np.uint8)).tobytes())
    peaks = []
    for tiles in (160, 640):
        path = tmp_path / f"{tiles}.tif"
        options = {"tile": (256, 256), "compression": "zlib", "metadata": None}
        with tifffile.TiffWriter(path) as tiff:
            tiff.write(iter([tile] * tiles), shape=(512, 128 * tiles, 3), dtype="u1", **options)
            overview = synthetic.paint(np.ones((16, 4 * tiles), np.uint8))
            tiff.write(overview, subfiletype=1, **options)
        release_freed_memory()
        Path("/proc/self/clear_refs").write_text("5")
        assert evseg.segment(path, path.with_suffix(".zarr"), model=model, mpp=0.25).tissue_area_mm2
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
    assert peaks[1] - peaks[0] < 50_000  # In kB. The longer slide has 94 MB more pixels.


@pytest.mark.parametrize("seed", range(3))
def test_a_region_equals_that_area_of_the_whole(slide_path, out, model, result, seed):
    corners = np.random.default_rng(seed).uniform((0, 0), (800, 700), (3, 2))
    region = shapely.Polygon(corners)
    part = evseg.segment(slide_path, out, model=model, region=region)
    looked_at = part.coverage[0].compute() == 1
    y, x = np.indices(looked_at.shape) * 2 + 1
    assert looked_at[shapely.contains_xy(region, x, y)].all()
    assert not looked_at[-1, -1]
    expected = result.probability[0].compute() * looked_at
    np.testing.assert_allclose(part.probability[0].compute(), expected, atol=1)
    assert_same(evseg.segment(slide_path, out, model=model), result)


def test_many_workers_and_any_order_give_the_same_result(slide_path, out, model, result):
    rng = np.random.default_rng(0)

    def wandering_view():
        return Box.cell(*rng.integers(10, size=2).tolist()).scaled(130)

    list(run_engine(evseg.open_slide(slide_path), out, model, readers=3, view=wandering_view))
    assert_same(evseg.open_result(out), result)


def test_the_thread_that_hands_out_work_writes_no_chunk_and_a_crash_after_any_pass_is_safe(
    tmp_path, slide_path, out, model, monkeypatch
):
    """Finished chunks are painted ahead of the others, whose windows must then stay pending."""
    monkeypatch.setattr(pyramids, "CHUNK", 128)
    monkeypatch.setattr("napari_evseg.engine.painter._CHUNKS_A_PASS", 1)
    monkeypatch.setattr("napari_evseg.engine.painter._UNWATCHED_SHARE", 1e-9)
    passes, writers, paint, write = [], set(), Writer.paint, files.write_file

    def noting_pass(writer, states, boxes, saved, each):
        paint(writer, states, boxes, saved, each)
        store = writer._store
        claimed = coverage_in(store, store.read_states(), store.grid.image)
        passes.append((claimed <= store.read_pixels(pyramids.COVERAGE)).all())

    def noting_thread(path, data):
        if path.name.isdigit():
            writers.add(threading.current_thread().name.partition("_")[0])
        write(path, data)

    events = run_engine(evseg.open_slide(slide_path), out, model, readers=4, view=None)
    next(event for event in events if event.mask_changed)
    monkeypatch.setattr(Writer, "paint", noting_pass)
    monkeypatch.setattr(files, "write_file", noting_thread)
    list(events)
    assert len(passes) > 1
    assert all(passes)
    assert writers == {"evseg-store", "evseg-paint", "evseg-pass"}
    assert_same(evseg.open_result(out), evseg.segment(slide_path, tmp_path / "b.zarr", model=model))


def test_a_slow_disk_holds_the_readers_back(slide_path, out, model, monkeypatch):
    is_free, store, tasks, submit = threading.Event(), Writer.write_block, [], blocks.Threads.submit
    monkeypatch.setattr(Writer, "write_block", lambda *given: is_free.wait() and store(*given))
    monkeypatch.setattr(
        blocks.Threads, "submit", lambda *given: tasks.append(submit(*given)) or tasks[-1]
    )
    events = run_engine(evseg.open_slide(slide_path), out, model, readers=1)
    try:
        next(event for event in events if tasks and all(task.done() for task in tasks))
        next(events), next(events)
        assert len(tasks) == blocks.TASKS_A_THREAD
    finally:
        is_free.set()
        events.close()


def test_the_part_in_view_goes_first(slide_path, out, model, windows_run):
    stop_at_first_tumor(slide_path, out, model, view=lambda: Box(950, 1350, 1000, 1400), readers=1)
    first = next(iter(windows_run))
    assert (first.top, first.left) == (384, 576)


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="Windows cannot pause a process")
def test_a_run_killed_at_random_moments_goes_on_to_the_same_result(
    tmp_path, slide_path, out, model, result
):
    """A copy of a paused run's files is what a kill at that moment would leave."""
    arguments = ["segment", slide_path, "--out", out, "--model", model.bundle.folder]
    rng, left = np.random.default_rng(0), []
    with subprocess.Popen([sys.executable, "-m", "napari_evseg", *arguments]) as process:
        while process.poll() is None and not out.exists():
            time.sleep(0.002)
        while process.poll() is None and len(left) < 6:
            time.sleep(rng.uniform(0, 0.3))
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.1)
            left.append(shutil.copytree(out, tmp_path / f"{len(left)}.zarr"))
            process.send_signal(signal.SIGCONT if len(left) < 6 else signal.SIGKILL)
    assert not evseg.open_result(left[0]).finished
    for path in (*left, out):
        assert_same(evseg.segment(slide_path, path, model=model), result)


@pytest.mark.parametrize("full_for", ["evseg/windows/", "labels/coverage/0/"])
def test_a_full_disk_stops_the_run_and_it_goes_on_later(
    slide_path, out, model, result, monkeypatch, full_for
):
    """The disk fills up while a block is stored, or while one is painted."""
    room, write = iter(range(1)), files.write_file

    def filling(path, data):
        is_counted = full_for in path.as_posix() and path.name.isdigit()
        if is_counted and next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_file", filling)
        with pytest.raises(evseg.EvsegError, match=r"out\.ome\.zarr.*No space left"):
            evseg.segment(slide_path, out, model=model)
    assert_same(evseg.segment(slide_path, out, model=model), result)


def test_another_slide_model_or_setting_is_never_mixed_in(tmp_path, slide_path, out, model, result):
    shutil.copytree(result.path, out)
    blank = synthetic.write_slide(tmp_path / "b.tif", synthetic.paint(synthetic.layout(99, 99)))
    attempts = {"another slide ": (blank, model, None), "resolution": (slide_path, model, 0.9)}
    for cause, change in (
        ("stride 48", {"stride": 40}),
        (
            "another model",
            {"architecture": model.config.architecture.model_copy(update={"lora_alpha": 5})},
        ),
    ):
        other = shutil.copytree(model.bundle.folder, tmp_path / cause)
        model.config.model_copy(update=change).write(other / "config.json")
        attempts[cause] = slide_path, other, None
    for cause, (slide, chosen, mpp) in attempts.items():
        with pytest.raises(evseg.EvsegError, match=f"{cause}.*--overwrite"):
            evseg.segment(slide, out, model=chosen, mpp=mpp)
    assert_same(evseg.open_result(out), result)

    replaced = evseg.segment(blank, out, model=model, overwrite=True)
    assert replaced.finished
    assert replaced.summary() == "No tissue was found."


def test_a_slide_that_is_overwritten_during_a_run_stops_it_and_mixes_nothing_in(
    tmp_path, slide_path, kinds, out, model, result
):
    path = shutil.copy(slide_path, tmp_path / "a.tif")
    events = run_engine(evseg.open_slide(path), out, model, readers=1)
    next(event for event in events if event.mask_changed and event.fraction)
    synthetic.write_slide(path, synthetic.paint(kinds[::-1, ::-1], seed=1))
    with pytest.raises(evseg.EvsegError, match=r"a\.tif: was overwritten"):
        list(events)
    assert evseg.open_result(out).status == "unfinished"
    assert_same(evseg.segment(slide_path, out, model=model), result)


def test_a_folder_that_is_not_a_result_is_never_replaced(slide_path, out, model):
    out.mkdir()
    (out / "thesis.txt").write_text("years of work")
    with pytest.raises(evseg.EvsegError, match="not a result"):
        evseg.segment(slide_path, out, model=model, overwrite=True)
    assert (out / "thesis.txt").exists()


def test_two_runs_cannot_share_a_result(slide_path, out, model):
    events = run_engine(evseg.open_slide(slide_path), out, model)
    next(event for event in events if event.mask_changed)
    for overwrite in (False, True):
        with pytest.raises(evseg.EvsegError, match="another program"):
            evseg.segment(slide_path, out, model=model, overwrite=overwrite)
    events.close()


def test_a_bad_tile_is_marked_and_never_reads_as_no_tumor(tmp_path, slide_path, out, model):
    path = shutil.copy(slide_path, tmp_path / "bad.tif")
    synthetic.spoil_tile(path, 7)
    done = evseg.segment(path, out, model=model)
    coverage = done.coverage[0].compute()
    assert (coverage[128:256, 128:256] == 2).all()
    assert (coverage == 2).sum() < 138**2  # The tile, to the next cell of the model's output.
    assert (coverage[350:, 500:] == 1).all()
    assert done.mask[0][450:, 650:].compute().all()
    assert done.coverage[-1].max().compute() == 2
    assert "could not be read" in done.summary()


def test_a_failing_model_leaves_the_tissue_not_looked_at(slide_path, out, model):
    broken = evseg.load_model(model.bundle.folder)
    broken.network.head.decoder.classify.bias.fill_(float("nan"))
    with pytest.raises(evseg.EvsegError, match="not numbers"):
        evseg.segment(slide_path, out, model=broken)
    assert evseg.open_result(out).segmented_windows == 0
    assert not evseg.open_result(out).coverage[0][80:200, 100:220].compute().any()
    assert evseg.open_result(out).summary() == "Nothing has been segmented."
