"""Many slides and their results."""
