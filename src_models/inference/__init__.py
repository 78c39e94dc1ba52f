"""The network, rearranged for speed. Training never uses this form."""
