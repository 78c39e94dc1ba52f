"""A drawn slide, for trying the program with no download."""
