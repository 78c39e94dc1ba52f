"""The process that holds the model while napari stays responsive."""
