"""The OME-Zarr result: its layout, its writer and its readers."""
