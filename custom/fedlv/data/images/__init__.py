"""Image files: one way to a volume with its geometry, for training and for predicting."""

from fedlv.data.images.image import Image
from fedlv.data.images.reading import read_image

__all__ = ["Image", "read_image"]
