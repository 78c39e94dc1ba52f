"""A training run, from its recipe and data to a finished model."""
