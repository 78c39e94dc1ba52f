"""From corrections to a new model, as the Train panel asks for it."""
