"""The panel's steps."""
