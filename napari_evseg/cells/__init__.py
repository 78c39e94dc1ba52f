"""Cells: finding or importing nuclei, classing them by the mask, and estimating their numbers."""
