"""Areas, the tumor bed, its margin, outlines and spots."""
