"""The Cohort step."""
