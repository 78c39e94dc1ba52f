"""Reviewing a cohort: suspect slides, verdicts, old against new, and the report."""
