"""Scoring models on a site's scans. What is kept here is per patient, and never leaves the site."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance
from scipy import ndimage

from fedlv.anatomy import BACKGROUND, STRUCTURES, Structure
from fedlv.data.images.image import TOWARDS_APEX, Spacing, box_around, volume_ml
from fedlv.data.labels.corrected import as_reference
from fedlv.data.scan import LabelledBeat, LabelledScan
from fedlv.files import atomic_writer, write_csv, write_json
from fedlv.hospital.state import FORMAT_VERSION, SiteState
from fedlv.learning.crops import cavity_centre, content_box
from fedlv.measures.scores import ScanScore, StructureScore, columns_of
from fedlv.measures.summaries import distances
from fedlv.segmentation.segmenter import Segmenter

_WORST_CASES = 3


def evaluate(
    personalized: Segmenter | Mapping[str, Segmenter],
    shared: Segmenter | None,
    beats: Iterable[LabelledBeat],
    state: SiteState,
    *,
    phantom: bool,
) -> list[ScanScore]:
    """Score the site's model and the global one, and keep slices of the former's worst and best cases.

    In cross-validation, the site's model is another for each subject.
    """

    def model_for(scan: LabelledScan) -> Segmenter:
        return personalized[scan.scan.subject] if isinstance(personalized, Mapping) else personalized

    scores = []
    notable: list[tuple[ScanScore, LabelledScan, np.ndarray]] = []
    for beat in beats:
        own, masks = score_beat("personalized", model_for(beat.scans[0][1]), beat)
        scores += own
        notable += zip(own, (scan for _, scan in beat.scans), masks, strict=True)
        notable.sort(key=lambda case: case[0].lv_dice)
        del notable[_WORST_CASES:-1]
        if shared is personalized:
            scores += [replace(score, model="global") for score in own]
        elif shared:
            scores += score_beat("global", shared, beat)[0]
    with atomic_writer(state.slices) as file:
        np.savez_compressed(file, *(_review_slices(model_for(scan), scan, mask) for _, scan, mask in notable))
    rows = [score.row() for score in scores]
    write_csv(state.scores.with_suffix(".csv"), columns_of(rows), rows)
    reviewed = [score.row() for score, *_ in notable]
    write_json(
        state.scores,
        {"format_version": FORMAT_VERSION, "phantom": phantom, "scans": rows, "reviewed": reviewed},
    )
    return scores


def missed_cases(scores: Iterable[ScanScore]) -> list[tuple[str, str, str]]:
    """Each subject, phase and structure that some model missed, which the means of all then leave out."""
    missed = {
        (subject, phase, name)
        for score in scores
        for name in score.structures
        for (subject, phase), distance in distances(name, [score]).items()
        if distance is None
    }
    return sorted(missed)


def score_beat(
    name: str, segmenter: Segmenter, beat: LabelledBeat, *, oracle_crop: bool = True
) -> tuple[list[ScanScore], list[np.ndarray]]:
    """For each labelled frame, the scores of the model called `name`, and the mask that `predict` gives."""
    predicted = segmenter.segment(beat.volume).mask
    centre = cavity_centre(beat.scans[0][1].mask)
    oracle = segmenter.segment_at(beat.volume, centre).mask if oracle_crop else None
    scores, masks = [], []
    for frame, labelled in beat.scans:
        scan = as_reference(labelled)
        stack = (frame, slice(len(scan.mask)))
        masks.append(predicted[stack].copy())
        structures = {
            each.name: score_structure(each, scan, masks[-1], None if oracle is None else oracle[stack])
            for each in segmenter.structures
        }
        scores.append(ScanScore(name, scan.scan.subject, scan.scan.phase, structures))
    return scores, masks


def score_structure(
    structure: Structure, scan: LabelledScan, predicted: np.ndarray, oracle: np.ndarray | None = None
) -> StructureScore:
    """Compare masks with the label, on the slices where `structure` is labelled and off ignored voxels."""
    found = predicted == structure.value
    ml = volume_ml(found, scan.spacing)
    slices = scan.labelled.get(structure.name, np.zeros(len(found), bool))
    known = slices[:, None, None] if scan.ignored is None else slices[:, None, None] & ~scan.ignored
    found, reference = found & known, (scan.mask == structure.value) & known
    if not reference.any():
        return StructureScore(ml=ml)
    # A structure that touches ignored voxels may go on among them.
    whole = slices.all() and (
        scan.ignored is None or not scan.ignored[ndimage.binary_dilation(reference)].any()
    )
    is_found = (found & reference).any()  # a mask on another structure is a miss, whatever its size
    return StructureScore(
        dice=dice(found, reference),
        hd95_mm=hd95_mm(found, reference, scan.spacing) if is_found else None,
        oracle_dice=None if oracle is None else dice((oracle == structure.value) & known, reference),
        ml=ml if is_found else None,
        reference_ml=volume_ml(reference, scan.spacing) if whole else None,
    )


def _review_slices(segmenter: Segmenter, scan: LabelledScan, predicted: np.ndarray) -> np.ndarray:
    """Source, matched, reference and predicted crops, seen from the apex: uint8 (4, slices, n, n)."""
    preprocessing = segmenter.preprocessing
    field = (preprocessing.field_size, preprocessing.field_size)
    window = preprocessing.window(cavity_centre(scan.mask), scan.spacing, content_box(scan.voxels), field)
    source = preprocessing.model_copy(update={"rule": "percentile", "amplitude": None}).levels(
        scan.voxels, window
    )
    values = np.array([BACKGROUND, *(structure.value for structure in STRUCTURES.values())])
    masks = [
        values[np.argmax([window.sample(mask == value) for value in values], axis=0)]
        for mask in (scan.mask, predicted)
    ]
    planes = np.array([source, preprocessing.levels(scan.voxels, window), *masks], np.uint8)
    mirrored = scan.affine is not None and np.cross(*scan.affine[:3, 1:3].T) @ TOWARDS_APEX > 0
    return planes[..., ::-1] if mirrored else planes


def dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Of two boolean masks; 1 if both are empty."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(predicted & reference) / total) if total else 1.0


def hd95_mm(predicted: np.ndarray, reference: np.ndarray, spacing: Spacing) -> float | None:
    """MONAI's 95th-percentile Hausdorff distance. None if a mask is empty."""
    if not (predicted.any() and reference.any()):
        return None
    box = box_around(predicted | reference, 1)
    pair = (torch.from_numpy(np.ascontiguousarray(mask[box]))[None, None] for mask in (predicted, reference))
    millimetres = [float(each) for each in spacing]
    return float(
        compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=millimetres)
    )
