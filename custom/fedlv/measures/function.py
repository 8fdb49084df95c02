"""Cardiac function beyond the volumes: output, rates, and the body's size to index them by."""

import math

import numpy as np

_MIN_FRAMES_FOR_RATES = 10  # fewer miss the peaks
_DISTINCT_WAVE = 0.15  # of the peak filling rate; a model's outlines waver by less
RATE_COLUMNS = ("per_ml_s", "pfr_ml_s", "pfr_early_ml_s", "pfr_atrial_ml_s")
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


def peak_rates(curve: np.ndarray, times_ms: np.ndarray) -> dict[str, float]:
    """The `RATE_COLUMNS` that can be known, by central differences: peak ejection and filling, in ml/s.

    Filling is early in the first half of the time from end-systole to the fastest ejection, and atrial in
    the second. Each needs a peak of its own, which atrial fibrillation or a fast heart does not show.
    """
    if len(curve) < _MIN_FRAMES_FOR_RATES:
        return {}
    # A prospectively gated cine stops before the atrium contracts, and its volume leaps at the first frame.
    is_whole = curve[0] - curve[-1] <= 2 * abs(curve[-1] - curve[-2]) + 0.02 * np.ptp(curve)
    seconds = np.pad(times_ms / 1000, 1, mode="reflect", reflect_type="odd")
    slopes = np.gradient(np.pad(curve, 1, mode="wrap"), seconds)[1:-1]
    if not is_whole:
        slopes[[0, -1]] = slopes[[1, -2]]
    rates = {"per_ml_s": -slopes.min(), "pfr_ml_s": slopes.max()}

    from_systole = np.roll(slopes, -curve.argmin())
    filling = from_systole[: from_systole.argmin() + 1]
    distinct = _DISTINCT_WAVE * slopes.max()
    peaks = [
        at for at in range(1, len(filling) - 1) if distinct <= filling[at] == max(filling[at - 1 : at + 2])
    ]
    if early := max((at for at in peaks if at <= len(filling) / 2), key=filling.item, default=None):
        rates["pfr_early_ml_s"] = filling[early]
        late = [
            at for at in peaks if at > len(filling) / 2 and filling[at] - filling[early:at].min() >= distinct
        ]
        if is_whole and late:
            rates["pfr_atrial_ml_s"] = filling[late].max()
    return {column: float(rate) for column, rate in rates.items()}
