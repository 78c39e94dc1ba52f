"""Training and scoring the nucleus detector: `python -m training.nuclei --help`."""
