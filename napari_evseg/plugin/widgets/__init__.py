"""Small widgets that several steps use."""
