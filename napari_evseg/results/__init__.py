"""A result as a whole: reading it, finding it, checking it and mending it."""
