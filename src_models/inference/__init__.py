"""Running a trained model fast: devices, batches, and the network in its quicker forms."""
