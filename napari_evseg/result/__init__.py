"""A slide's result: its probabilities, the user's log, and all that follows from them."""
