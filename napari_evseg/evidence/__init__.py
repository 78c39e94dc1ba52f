"""Regions and their evidence, from a stored result. Nothing here needs a model."""
