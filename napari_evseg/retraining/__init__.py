"""From labelled slides and corrected results to patches, and to a new model."""
