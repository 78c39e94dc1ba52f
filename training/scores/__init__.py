"""Measuring how well a model does on labelled patches."""
