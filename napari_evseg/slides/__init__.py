"""Slides as lazy pyramids, whatever their format."""
