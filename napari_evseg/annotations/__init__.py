"""Annotation files, their class names, and polygons as pixels."""
