"""A foundation model's features for teaching, beside any model's mask."""
