"""Personalised federated left-ventricle segmentation on cine cardiac MRI."""

__version__ = "0.3.0"
