"""Slides, results and marks as napari layers, and keeping them in step with the workspace."""
