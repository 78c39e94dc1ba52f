"""The terms of the objective, Eq. 25."""
