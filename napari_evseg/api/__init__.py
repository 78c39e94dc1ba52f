"""The public functions. Each imports what it needs only when it is called."""
