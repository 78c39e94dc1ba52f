"""The drawn example: a slide that needs no download, and is not real tissue."""
