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


def write_ome_zarr(path, pixels, version, mpp=1.0):
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"]
    datasets = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, s, s]}]}
        for n, s in enumerate((mpp, 4 * mpp))
    ]
    image = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    is_newer = version == "0.5"
    attributes = {"ome": {"version": version, **image}} if is_newer else image
    root = zarr.create_group(path, zarr_format=3 if is_newer else 2, attributes=attributes)
    for name, step in (("0", 1), ("1", 4)):
        planes = np.moveaxis(pixels[::step, ::step], -1, 0)
        root.create_array(name, data=planes, chunks=(3, 128, 128))
    return path


def write_dicom(folder, pixels, side=128):
    """One uncompressed level at 1 micron per pixel."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)])
    frames = padded.reshape(-1, side, padded.shape[1] // side, side, 3).swapaxes(1, 2)
    measures, shared, data = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing, shared.PixelMeasuresSequence = [0.001, 0.001], [measures]
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    data.update(
        {
            "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": pydicom.uid.generate_uid(),
            "SeriesInstanceUID": pydicom.uid.generate_uid(),
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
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
    folder.mkdir()
    data.save_as(folder / "level-0.dcm", enforce_file_format=True)
    return folder
