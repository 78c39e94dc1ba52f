"""The paper's model: an evidence-guided Mask2Former, and the bundle that stores it."""
