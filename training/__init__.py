"""Labelled patches in, model out. Internal: programs use `napari_evseg`."""
