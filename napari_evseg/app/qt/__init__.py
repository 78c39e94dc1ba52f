"""All that imports Qt or napari."""
