"""The evidence-guided Mask2Former."""
