"""A model as a folder of files: finding, checking, reading and writing it."""
