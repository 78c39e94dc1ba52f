"""The Correct step: drawing and erasing marks."""
