"""Scoring models on a site's test scans. What is kept here is per patient, and never leaves the site."""

from collections.abc import Iterable
from dataclasses import asdict, fields, replace

import numpy as np

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.images.volume import Volume
from fedlv.data.scan import LabelledScan
from fedlv.files import atomic_writer, write_csv, write_json
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.learning.crops import cavity_centre, content_box
from fedlv.learning.inference import Segmenter
from fedlv.measures.accuracy import dice, hd95_mm
from fedlv.measures.scores import ScanScore
from fedlv.measures.volumes import volume_ml

_WORST_CASES = 3


def evaluate(
    personalized: Segmenter,
    shared: Segmenter | None,
    scans: Iterable[LabelledScan],
    state: SiteState,
    *,
    phantom: bool,
) -> list[ScanScore]:
    """Score the site's model and the global one, and keep slices of the former's worst and best cases."""
    scores = []
    notable: list[tuple[ScanScore, np.ndarray]] = []
    for scan in scans:
        score, predicted = score_scan("personalized", personalized, scan)
        scores.append(score)
        notable.append((score, _review_slices(personalized, scan, predicted)))
        notable.sort(key=lambda case: case[0].lv_dice)
        del notable[_WORST_CASES:-1]
        if shared is personalized:
            scores.append(replace(score, model="global"))
        elif shared:
            scores.append(score_scan("global", shared, scan)[0])
    with atomic_writer(state.slices) as file:
        np.savez_compressed(file, *(planes for _, planes in notable))
    rows = [asdict(score) for score in scores]
    write_csv(state.scores.with_suffix(".csv"), [field.name for field in fields(ScanScore)], rows)
    reviewed = [asdict(score) for score, _ in notable]
    write_json(
        state.scores,
        {"format_version": FORMAT_VERSION, "phantom": phantom, "scans": rows, "reviewed": reviewed},
    )
    return scores


def score_scan(name: str, segmenter: Segmenter, scan: LabelledScan) -> tuple[ScanScore, np.ndarray]:
    volume = Volume(scan.image[None], scan.spacing)
    predicted = segmenter.segment(volume).mask[0]
    oracle = segmenter.segment_at(volume, cavity_centre(scan.mask)).mask[0]

    def measure(label: int) -> tuple[float, float | None, float]:
        found, reference = predicted == label, scan.mask == label
        return (
            dice(found, reference),
            hd95_mm(found, reference, scan.spacing),
            dice(oracle == label, reference),
        )

    lv = measure(CAVITY.value)
    wall_dice, wall_hd95, wall_oracle = (
        measure(MYOCARDIUM.value) if scan.has_myocardium else (None, None, None)
    )
    found_ml, reference_ml = (
        float(volume_ml(mask == CAVITY.value, scan.spacing)) for mask in (predicted, scan.mask)
    )
    score = ScanScore(
        name,
        scan.scan.subject,
        scan.scan.phase,
        *lv,
        wall_dice,
        wall_hd95,
        wall_oracle,
        found_ml,
        reference_ml,
    )
    return score, predicted


def _review_slices(segmenter: Segmenter, scan: LabelledScan, predicted: np.ndarray) -> np.ndarray:
    """Source, matched, reference and predicted crops around the label: uint8 (4, slices, n, n)."""
    preprocessing = segmenter.preprocessing
    window = preprocessing.window(cavity_centre(scan.mask), scan.spacing, content_box(scan.image))
    source = preprocessing.model_copy(update={"rule": "percentile"}).levels(scan.image, window)
    masks = [
        np.select(
            [window.sample(mask == CAVITY.value) > 0.5, window.sample(mask > 0) > 0.5],
            [CAVITY.value, MYOCARDIUM.value],
        )
        for mask in (scan.mask, predicted)
    ]
    return np.array([source, preprocessing.levels(scan.image, window), *masks], np.uint8)
