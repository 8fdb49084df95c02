"""Peak rates on volume curves whose waves are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlv.measures.volumes import peak_rates


def beat(early_ml, atrial_ml, frames=50):
    """A beat of one second. A wave that moves V ml in T seconds peaks at 2 V / T."""
    times = np.arange(frames) / frames

    def wave(start, seconds):
        done = np.clip((times - start) / seconds, 0, 1)
        return done - np.sin(2 * np.pi * done) / (2 * np.pi)

    moved = early_ml * wave(0.36, 0.3) + atrial_ml * wave(0.8, 0.2) - (early_ml + atrial_ml) * wave(0, 0.35)
    return 150 + moved, 1000 * times


@given(st.floats(30, 70), st.floats(12, 45), st.integers(0, 49))
def test_each_wave_has_its_own_rate_whichever_is_higher_and_wherever_the_cine_begins(early, atrial, first):
    curve, times = beat(early, atrial)
    expected = {"pfr_early_ml_s": 2 * early / 0.3, "pfr_atrial_ml_s": 2 * atrial / 0.2}
    expected |= {"pfr_ml_s": max(expected.values()), "per_ml_s": 2 * (early + atrial) / 0.35}
    assert peak_rates(np.roll(curve, first), times) == pytest.approx(expected, rel=0.05)


def test_no_atrial_rate_is_given_without_an_atrial_wave_or_where_the_cine_stops_before_it():
    curve, times = beat(60, 0, frames=25)
    fibrillating = peak_rates(curve + np.random.default_rng(0).normal(0, 0.5, 25), times)
    cut_short = peak_rates(*(each[:42] for each in beat(60, 40)))
    for rates in (fibrillating, cut_short):
        assert rates["pfr_early_ml_s"] == rates["pfr_ml_s"] == pytest.approx(400, rel=0.1)
        assert "pfr_atrial_ml_s" not in rates
    assert peak_rates(*beat(60, 20, frames=9)) == {}
