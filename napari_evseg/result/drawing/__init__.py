"""How the pyramids follow from the window records and the log."""
