import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nvflare.app_common.abstract.fl_model import FLModel
from skimage.exposure import match_histograms

from fedlv.federation.aggregators import HistogramAggregator
from fedlv.histogram import (
    coarse,
    from_bands,
    histogram_from,
    histogram_of,
    in_bands,
    intensity_range,
    matching_map,
    mean_histogram,
    quantiles_of,
    to_levels,
)

seeds = st.integers(0, 2**32 - 1)


def random_levels(rng):
    return np.rint(255 * rng.beta(*rng.uniform(0.3, 5, 2), rng.integers(3, 40, 3))).astype(np.uint8)


@given(seeds, st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_federated_histogram_equals_the_mean_over_pooled_scans(seed, scan_counts):
    rng = np.random.default_rng(seed)
    sites = [[random_levels(rng) for _ in range(count)] for count in scan_counts]
    aggregator = HistogramAggregator()
    for number, scans in enumerate(sites):
        local = mean_histogram([histogram_of(scan) for scan in scans])
        aggregator.accept_model(
            FLModel(params={"histogram": local}, meta={"site": str(number), "weight": len(scans)})
        )
    pooled = [np.histogram(scan, 256, (0, 256), density=True)[0] for scans in sites for scan in scans]
    np.testing.assert_allclose(
        aggregator.aggregate_model().params["histogram"], np.mean(pooled, axis=0), atol=1e-12
    )


@given(seeds)
def test_matching_agrees_with_scikit_image_within_a_bin(seed):
    rng = np.random.default_rng(seed)
    source, reference = random_levels(rng), random_levels(rng)
    ours = matching_map(histogram_of(source), histogram_of(reference))[source]
    assert np.abs(ours - match_histograms(source.astype(float), reference.astype(float))).max() <= 1


@given(seeds)
def test_matching_never_reverses_two_levels(seed):
    rng = np.random.default_rng(seed)
    table = matching_map(histogram_of(random_levels(rng)), histogram_of(random_levels(rng)))
    assert (np.diff(table.astype(int)) >= 0).all()


def test_a_blank_crop_stays_black():
    blank = np.full((2, 8, 8), 7.0)
    levels = to_levels(blank, *intensity_range(blank))
    assert not matching_map(histogram_of(levels), np.full(256, 1 / 256))[levels].any()


def test_one_bright_pixel_does_not_set_the_scale():
    crop = np.append(np.tile([10.0, 20.0, 60.0], 400), 1e6)
    assert to_levels(crop, *intensity_range(crop))[[0, 1, 2, -1]].tolist() == [0, 51, 255, 255]


@given(seeds)
def test_a_coarse_histogram_has_the_same_quantiles_and_nothing_finer(seed):
    fine = histogram_of(random_levels(np.random.default_rng(seed)))
    rough = coarse(fine)
    assert quantiles_of(rough) == quantiles_of(fine)
    assert coarse(rough) == rough
    assert np.isclose(sum(rough), 1)


def test_the_summaries_move_a_smooth_histogram_little():
    fine = histogram_of(np.rint(255 * np.random.default_rng(0).beta(1.5, 4, 10**6)).astype(np.uint8))
    summed = from_bands(in_bands(histogram_from(quantiles_of(fine))))
    assert np.abs(np.subtract(quantiles_of(summed), quantiles_of(fine)))[:-1].max() <= 2
