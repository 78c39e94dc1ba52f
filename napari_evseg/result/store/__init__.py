"""The files and arrays of a result."""
