"""Making an evidence bank, and measuring whether it tells the truth."""
