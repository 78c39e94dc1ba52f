"""The canvas, which follows the workspace."""
