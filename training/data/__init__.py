"""Patch folders: finding, checking, splitting, sampling and augmenting them."""
