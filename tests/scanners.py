"""Slides in the layouts that scanners and converters write."""

import numpy as np
import pydicom
import tifffile
import zarr
from pydicom.dataset import Dataset, FileMetaDataset

SCN = """<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection name="c" uuid="c" sizeX="{canvas[1]}000" sizeY="{canvas[0]}000">
<barcode>YQ==</barcode>
<image name="macro" uuid="m"><creationDate>2020-01-01T00:00:00Z</creationDate>
<device model="SCN400" version="1"/>
<pixels sizeX="64" sizeY="64"><dimension sizeX="64" sizeY="64" r="0" ifd="0"/></pixels>
<view sizeX="{canvas[1]}000" sizeY="{canvas[0]}000" offsetX="0" offsetY="0"/>
<scanSettings><objectiveSettings><objective>1</objective></objectiveSettings>
<illuminationSettings><numericalAperture>1</numericalAperture>
<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>
<image name="scan" uuid="s"><creationDate>2020-01-01T00:00:00Z</creationDate>
<device model="SCN400" version="1"/>
<pixels sizeX="{width}" sizeY="{height}">
<dimension sizeX="{width}" sizeY="{height}" r="0" ifd="1"/></pixels>
<view sizeX="{width}000" sizeY="{height}000" offsetX="{origin[0]}000" offsetY="{origin[1]}000"/>
<scanSettings><objectiveSettings><objective>10</objective></objectiveSettings>
<illuminationSettings><numericalAperture>1</numericalAperture>
<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>
</collection></scn>"""
MACRO_RGB = (0, 255, 255)


def write_scn(path, pixels, origin, canvas):
    """At 1 micron per pixel, on a larger canvas whose macro image is cyan. `origin` is x and y."""
    height, width = pixels.shape[:2]
    xml = SCN.format(height=height, width=width, origin=origin, canvas=canvas)
    options = {"tile": (64, 64), "metadata": None, "compression": "zlib"}
    options |= {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        tiff.write(np.full((64, 64, 3), MACRO_RGB, np.uint8), description=xml, **options)
        tiff.write(pixels, **options)
    return path


def write_ome_tiff(path, pictures):
    """Each picture is a name, pixels, and microns per pixel or None."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, pixels, mpp in pictures:
            sizes = {f"PhysicalSize{axis}": mpp for axis in "XY" if mpp}
            tiff.write(pixels, tile=(128, 128), metadata={"Name": name, **sizes})
    return path


def write_pages(path, *pages):
    """Each page is its pixels, and the options with which they are written."""
    with tifffile.TiffWriter(path) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, **{"photometric": "rgb", "metadata": None} | options)
    return path


def resolution(mpp):
    return {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}


def write_ome_zarr(
    path, pixels, version, mpp=1.0, *, name="", unit="micrometer", steps=(1, 4), fill=0, omero=None
):
    """`pixels` are (y, x, 3), or (z, y, x, 3). With no `mpp`, it has no unit."""
    axes = [{"name": "c", "type": "channel"}] + [{"name": "z", "type": "space"}] * (pixels.ndim - 3)
    scales = [[1] * len(axes) + [step * (mpp or 1)] * 2 for step in steps]
    axes += [{"name": axis, "type": "space"} | ({"unit": unit} if mpp else {}) for axis in "yx"]
    datasets = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        for n, scale in enumerate(scales)
    ]
    image = {"multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}
    image |= {"omero": {"channels": omero}} if omero else {}
    is_newer = version == "0.5"
    attributes = {"ome": {"version": version, **image}} if is_newer else image
    root = zarr.create_group(path, zarr_format=3 if is_newer else 2, attributes=attributes)
    for n, step in enumerate(steps):
        planes = np.moveaxis(pixels[..., ::step, ::step, :], -1, 0)
        chunks = (*planes.shape[:-2], 128, 128)
        root.create_array(str(n), data=planes, chunks=chunks, fill_value=fill)
    return path


def write_bioformats2raw(path, pictures):
    zarr.create_group(path, zarr_format=2, attributes={"bioformats2raw.layout": 3})
    for n, (name, pixels, mpp) in enumerate(pictures):
        write_ome_zarr(path / str(n), pixels, "0.4", mpp, name=name, steps=(1,))
    return path


def write_dicom(folder, pixels, side=128, *, mpp=1, name="level-0", series=None, kind="VOLUME"):
    """One uncompressed level. Files with the same `series` are one slide."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)])
    frames = padded.reshape(-1, side, padded.shape[1] // side, side, 3).swapaxes(1, 2)
    measures, shared, data = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing, shared.PixelMeasuresSequence = [mpp / 1000] * 2, [measures]
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    data.update(
        {
            "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": pydicom.uid.generate_uid(),
            "SeriesInstanceUID": series or pydicom.uid.generate_uid(),
            "ImageType": ["ORIGINAL", "PRIMARY", kind, "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
            "PhotometricInterpretation": "RGB",
            "SharedFunctionalGroupsSequence": [shared],
            "TotalPixelMatrixRows": height,
            "TotalPixelMatrixColumns": width,
            "TotalPixelMatrixFocalPlanes": 1,
            "NumberOfFrames": frames.shape[0] * frames.shape[1],
            "PixelData": frames.tobytes(),
        }
        | {"Rows": side, "Columns": side, "SamplesPerPixel": 3, "PlanarConfiguration": 0}
        | {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
    )
    folder.mkdir(exist_ok=True)
    data.save_as(folder / f"{name}.dcm", enforce_file_format=True)
    return folder
