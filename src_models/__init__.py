"""Pixels in, tumor probability and evidence out. Internal: programs use `napari_evseg`."""
