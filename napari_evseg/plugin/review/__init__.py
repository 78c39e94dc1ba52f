"""The Review step: regions, verdicts and evidence."""
