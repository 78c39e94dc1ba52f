"""Between pixels, polygons and annotation files."""
