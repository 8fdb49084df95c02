"""Cardiac function beyond the volumes: output, rates, and the body's size to index them by."""

import math

import numpy as np

_MIN_FRAMES_FOR_RATES = 10  # fewer miss the peaks
_HEIGHT_RANGE_M, _WEIGHT_RANGE_KG = (0.4, 2.5), (1, 400)


def body_surface_area(height_m: float | None, weight_kg: float | None) -> float | None:
    """Mosteller's, in m². None unless both are known and possible; anonymisers write 0 or 1."""
    if not (height_m and weight_kg and _HEIGHT_RANGE_M[0] <= height_m <= _HEIGHT_RANGE_M[1]):
        return None
    return (
        math.sqrt(height_m * weight_kg) / 6
        if _WEIGHT_RANGE_KG[0] < weight_kg <= _WEIGHT_RANGE_KG[1]
        else None
    )


def peak_rates(curve: np.ndarray, times_ms: np.ndarray) -> tuple[float, float] | None:
    """The peak ejection and filling rates in ml/s, by central differences. None for too few frames."""
    if len(curve) < _MIN_FRAMES_FOR_RATES:
        return None
    slopes = np.gradient(curve, times_ms / 1000)[1:-1]
    return float(-slopes.min()), float(slopes.max())
