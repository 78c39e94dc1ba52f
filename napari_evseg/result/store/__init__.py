"""The files and arrays of a result, in today's format."""
