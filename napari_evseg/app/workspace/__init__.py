"""What a window is working on. Nothing here needs Qt."""
