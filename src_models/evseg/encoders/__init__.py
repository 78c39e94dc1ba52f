"""The frozen vision and text encoders."""
