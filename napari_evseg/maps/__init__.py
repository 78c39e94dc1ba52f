"""The maps that a result holds, such as the mask, and how they follow from each other."""
