"""The cohort that a window has open: its gallery, the walk through it, and its slow jobs."""
