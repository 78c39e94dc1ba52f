"""The Correct step."""
