"""Image files: one way to a volume with its geometry, for training and for predicting."""
