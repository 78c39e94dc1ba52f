"""The evidence statements, and how the network's queries are scored against them."""
