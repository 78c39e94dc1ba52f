"""The values that a result holds. Nothing here reads or writes a file."""
