"""The napari plugin: what a window works on, the model's process, and the Qt panel."""
