"""How a stored lesson changes a result's mask."""
