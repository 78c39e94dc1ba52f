"""What to review in a stored result, and the statements that fit it. None of it needs a model."""
