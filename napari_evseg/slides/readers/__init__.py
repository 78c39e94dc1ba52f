"""One reader for each kind of slide file."""
