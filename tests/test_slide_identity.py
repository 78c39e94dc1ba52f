"""The same pixels are the same slide, and other pixels are another."""

import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import scanners
import synthetic
import tifffile
from PIL import Image, PngImagePlugin

import napari_evseg as evseg
from napari_evseg.slides import identity
from napari_evseg.slides.readers.reader import SlideChanged

PICTURE = synthetic.paint(synthetic.layout(512, 640, [(0, 0, 128, 128)]))


@pytest.fixture(autouse=True)
def _treated_as_large(monkeypatch):
    """As real slides are, which are too large to be decoded for their fingerprint."""
    monkeypatch.setattr(identity, "SMALL_PIXELS", 200**2)


def fingerprint(path):
    with evseg.open_slide(path) as slide:
        pass
    return slide.fingerprint


def tiff(compression, steps=(1, 4), **options):
    def write(path, pixels, patient):
        aperio = f"Aperio Image Library\n|MPP = 1|Patient = {patient * 500}" if patient else ""
        shared = {"tile": (64, 64), "compression": compression, "description": aperio} | options
        pages = [
            (np.asarray(Image.fromarray(pixels).reduce(step)), shared | {"subfiletype": step > 1})
            for step in steps
        ]
        label = PICTURE[:90, :50], {"description": "Aperio\nlabel 50x90", "subfiletype": 1}
        scanners.write_pages(path, *pages, *[label] * bool(patient))

    return write


def ome_tiff(path, pixels, patient):
    label = [("label", PICTURE[:90], None)] * bool(patient)
    scanners.write_ome_tiff(path, [*label, (patient, pixels, 1)])


def photo(kind):
    def write(path, pixels, patient):
        exif, text = Image.Exif(), PngImagePlugin.PngInfo()
        exif[270] = patient
        text.add_text("Patient", patient)
        tags = {"exif": exif, "comment": patient, "pnginfo": text} if patient else {}
        Image.fromarray(pixels).save(path, kind, **tags)

    return write


def dicom(path, pixels, patient, is_compressed=False):
    file = scanners.write_dicom(path, pixels) / "level-0.dcm"
    data = pydicom.dcmread(file)
    data.PatientName = patient
    if is_compressed:
        frames = [io.BytesIO() for _ in data.pixel_array]
        for frame, values in zip(frames, data.pixel_array, strict=True):
            Image.fromarray(values).save(frame, "JPEG", subsampling=1)
        data.PixelData = pydicom.encaps.encapsulate([frame.getvalue() for frame in frames])
        data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
        data.PhotometricInterpretation = "YBR_FULL_422"
    data.save_as(file)


WRITERS = {
    "jpeg tiles": tiff("jpeg"),
    "deflated tiles": tiff("zlib"),
    "raw pyramid": tiff(None),
    "raw tiles": tiff(None, (1,)),
    "raw strips": tiff(None, (1,), tile=None),
    "ome-tiff": ome_tiff,
    "jpeg": photo("JPEG"),
    "png": photo("PNG"),
    "raw dicom": dicom,
    "jpeg dicom": lambda *arguments: dicom(*arguments, is_compressed=True),
    "zarr": lambda path, pixels, patient: scanners.write_ome_zarr(
        path, pixels, "0.4", name=patient
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_removing_names_and_labels_keeps_a_slide_and_a_small_spot_makes_another(tmp_path, kind):
    spotted = PICTURE.copy()
    spotted[443:448, 395:400] = synthetic.COLOURS[synthetic.TUMOR]
    WRITERS[kind](tmp_path / "named", PICTURE, "Doe")
    WRITERS[kind](tmp_path / "nameless", PICTURE, "")
    WRITERS[kind](tmp_path / "spotted", spotted, "Doe")
    named, nameless, other = (
        fingerprint(tmp_path / name) for name in ("named", "nameless", "spotted")
    )
    assert named == nameless != other


def test_a_small_picture_is_the_same_in_any_lossless_format(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "SMALL_PIXELS", PICTURE.size)
    kinds = "deflated tiles", "raw strips", "ome-tiff", "png", "raw dicom"
    for kind in kinds:
        WRITERS[kind](tmp_path / kind, PICTURE, "")
    assert len({fingerprint(tmp_path / kind) for kind in kinds}) == 1


def test_a_blank_uncompressed_picture_is_read_whole_once_and_not_to_open_it(tmp_path, monkeypatch):
    calls, hash_overview = [], identity.hash_overview
    monkeypatch.setattr(identity, "hash_overview", lambda *a: calls.append(a) or hash_overview(*a))
    pixels, path = np.full((512, 640, 3), 255, np.uint8), tmp_path / "a.tif"
    tifffile.imwrite(path, pixels)
    evseg.open_slide(path).describe()
    assert not calls
    blank = fingerprint(path)
    assert (fingerprint(path), len(calls)) == (blank, 1)
    pixels[1, 1] = 254
    tifffile.imwrite(path, pixels)
    assert fingerprint(path) != blank


def test_a_stored_result_of_the_first_release_knows_its_slide(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "format-1.zip") as archive:
        stored = json.loads(archive.read("case.ome.zarr/.zattrs"))["evseg"]["slide"]["fingerprint"]
        slide = evseg.open_slide(archive.extract("case.tif", tmp_path))
    assert (slide.matches(stored), slide.misread_at_first) == (True, "")
    assert slide.in_frame_of(stored) is slide
    assert not evseg.open_slide(synthetic.write_slide(tmp_path / "b.tif", PICTURE)).matches(stored)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("CMU-1-Small-Region.svs", "89ed8887d442ca5c"),
        ("CMU-1-Small-Region.ome.zarr", "c9269eff1c381d08"),
        ("dicom-cmu1-jpeg", "96e508cf831c593a"),
        ("BT10737_D2_HE.jpg", "f70f4d45a0ed86b9"),
        ("test3-DAPI-2-(387).ndpi", "a76c22f59ee3a94a"),
    ],
)
def test_real_slides_have_the_fingerprints_of_the_first_release(real_data, name, start):
    assert evseg.open_slide(real_data / "slides" / name).first_fingerprint.startswith(start)


@pytest.mark.parametrize("kind", ["jpeg tiles", "raw tiles", "png", "raw dicom", "zarr"])
def test_a_slide_that_is_overwritten_is_noticed_even_with_its_old_date(tmp_path, kind):
    path, other = tmp_path / "a", tmp_path / "b"
    WRITERS[kind](path, PICTURE, "")
    WRITERS[kind](other, PICTURE[::-1].copy(), "")
    slide = evseg.open_slide(path)
    slide.check_unchanged()
    for source in filter(Path.is_file, [other, *other.rglob("*")]):
        target = path / source.relative_to(other)
        before = target.stat()
        target.write_bytes(source.read_bytes())
        if os.name != "nt":  # There, only the date and the size tell.
            os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(SlideChanged, match="a: was overwritten"):
        slide.check_unchanged()


def test_a_new_date_or_name_is_no_change(tmp_path):
    path = synthetic.write_slide(tmp_path / "a.tif", PICTURE)
    slide = evseg.open_slide(path)
    os.utime(path, (0, 0))
    slide.check_unchanged()
    slide.close()
    moved = path.rename(tmp_path / "b.tif")
    slide.check_unchanged()
    assert slide.fingerprint == fingerprint(moved)


def test_a_real_slide_whose_description_is_wiped_is_the_same_slide(tmp_path, real_data):
    original = real_data / "slides" / "CMU-1-Small-Region.svs"
    wiped = shutil.copyfile(original, tmp_path / "a.svs")
    tifffile.tiffcomment(wiped, "anonymous")
    assert fingerprint(wiped) == fingerprint(original)
