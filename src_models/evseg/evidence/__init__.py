"""The evidence bank, and judging its statements."""
