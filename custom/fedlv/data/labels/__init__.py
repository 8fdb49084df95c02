"""Masks, SEG, RTSTRUCT and contours: one way to a mask on an image, and to what is unlabelled."""
