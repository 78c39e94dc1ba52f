"""Sliding windows, from a slide to a result."""
