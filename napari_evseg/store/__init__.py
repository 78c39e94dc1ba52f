"""A result's files on disk: their layout, and reading, writing and checking them."""
