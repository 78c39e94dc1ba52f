"""What napari reads and writes through the plugin."""
