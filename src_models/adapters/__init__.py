"""Other people's segmenters: an adapter for each kind, and the checks that they share."""
