"""HarmoFL's amplitude normalisation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlv.histogram import histogram_of
from fedlv.learning.crops import mean_amplitude, with_amplitude


def spectrum(levels):
    return np.fft.rfft2(levels / 255, norm="forward")


@given(st.integers(0, 1000))
def test_only_the_amplitude_at_frequency_zero_is_replaced(seed):
    rng = np.random.default_rng(seed)
    images, others = (
        rng.integers(40, 160, (3, 32, 32), np.uint8),
        rng.integers(60, 200, (5, 32, 32), np.uint8),
    )
    wanted = spectrum(images)
    wanted[:, 0, 0] = np.abs(spectrum(others))[:, 0, 0].mean()
    result = with_amplitude(images, np.array(mean_amplitude(histogram_of(others))))
    np.testing.assert_allclose(spectrum(result), wanted, atol=0.51 / 255)


def test_a_wider_view_is_shifted_as_its_crop_is_and_a_blank_slice_stays():
    wide = np.array([[[10, 100, 100, 250]], [[0, 0, 0, 0]]], np.uint8)
    result = with_amplitude(wide, np.array([[120 / 255]]), wide[..., 1:3])
    assert result.tolist() == [[[30, 120, 120, 255]], [[0, 0, 0, 0]]]


@given(st.integers(0, 1000))
def test_the_whole_spectrum_of_a_stored_package_is_still_taken(seed):
    rng = np.random.default_rng(seed)
    image, other = rng.integers(255, size=(32, 32), dtype=np.uint8), rng.integers(100, 160, (32, 32))
    stored = np.abs(spectrum(other))
    result = with_amplitude(image, stored)
    np.testing.assert_allclose(np.abs(spectrum(result)), stored, atol=3e-4)
    assert np.median(np.abs(np.angle(spectrum(result) / spectrum(image)))) < 0.05
    wider = with_amplitude(rng.integers(255, size=(64, 96), dtype=np.uint8), stored)
    assert (wider.mean(), wider.std()) == pytest.approx((other.mean(), other.std()), rel=0.25)
