"""Running a bundle fast."""
