"""The process that holds the model, so that the window stays responsive."""
