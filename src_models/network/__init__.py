"""The evidence-guided Mask2Former. Its attribute names are the tensor names of stored bundles."""
