"""The numbers of a study, from a stored result. Nothing here needs a model."""
