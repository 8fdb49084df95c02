"""Measuring a `predict` folder again from its masks, after someone has corrected them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np

from fedlv.anatomy import CAVITY, STRUCTURES, structures_named
from fedlv.data.images import Image
from fedlv.errors import UserError
from fedlv.files import MARKER, exclusive, write_csv
from fedlv.measures.quality import Flag
from fedlv.measures.volumes import Cycle
from fedlv.prediction.accepted import AcceptedSite
from fedlv.prediction.edits import (
    drop_slices,
    edited_mask,
    image_of,
    phase_edits,
    refuse_misnamed,
    unread_files,
)
from fedlv.prediction.measurement import EDITED, Measurement, measure
from fedlv.prediction.outputs import BEAT, IMAGE, OVERLAY, writers
from fedlv.prediction.predictor import Prediction
from fedlv.prediction.records import MASK, Result, frame_checksums, mask_stamp
from fedlv.prediction.results import ResultsFolder, rows_of
from fedlv.prediction.review import Decision, take_decisions, write_review
from fedlv.segmentation.segmenter import Segmentation


@dataclass
class Remeasured:
    """The measurements that changed, how many studies are accepted, and each study's problem, if any."""

    renewed: list[Measurement] = field(default_factory=list)
    accepted: int = 0
    problems: list[str] = field(default_factory=list)


def remeasure(
    out: str | Path,
    *,
    review: str | Path | None = None,
    on_progress: Callable[[str], None] = lambda line: None,
) -> Remeasured:
    """Renew the numbers, SEGs and pictures of every mask that has changed, and the site in accepted/.

    `review` is a file of decisions that review.html saved. What is renewed is first moved to earlier/.
    """
    out, outcome = Path(out), Remeasured()
    if not ((out / MARKER).is_file() and (out / MARKER).read_text().strip() == "predict"):
        raise UserError(f"{out} was not made by 'fedlv predict'. Give the folder that was its --out.")
    with exclusive(out):
        folder = ResultsFolder(out)
        if review:
            take_decisions(folder, Path(review))
        table, site = folder.table(), AcceptedSite(out / "accepted")
        unread = unread_files(out, folder.results.values())
        if others := unread.get(None):
            on_progress(f"Not read, as no mask or correction has such a name: {', '.join(others)}")
        for result in list(folder.results.values()):
            if rows_of(table, result):
                try:
                    refuse_misnamed(result, unread.get(result.stem))
                    renewed = _update(folder, result, Decision.of(table, result), site)
                except UserError as error:
                    outcome.problems.append(f"{result.stem}: {error}")
                    continue
                if renewed:
                    outcome.renewed.append(renewed)
                    on_progress(renewed.summary())
        outcome.accepted = site.save()
        write_review(folder)
    return outcome


def _update(
    folder: ResultsFolder, result: Result, decision: Decision, site: AcceptedSite
) -> Measurement | None:
    """Bring one result and its part of the site up to date. Returns its measurement if that changed."""
    masks = [folder.path / MASK.format(result.stem), *(path for _, path in phase_edits(folder.path, result))]
    stamp = mask_stamp(masks, decision.dropped_slices)
    is_whole = all((folder.path / name).exists() for name in result.files)
    if stamp == result.mask_stamp and is_whole and (not decision.accepted or site.keep(result)):
        return None
    image, has_pixels = image_of(folder.path, result)
    mask = edited_mask(folder.path, result, image)
    cycle = _kept_cycle(result, frame_checksums(mask), has_phase_edits=len(masks) > 1)
    drop_slices(mask, decision.dropped_slices, base_first=result.base_first)
    frames, prediction = frame_checksums(mask), _measured(result, image, mask, cycle)
    if not result.predicted_frames and _same_numbers(result.measurement, prediction.measurement):
        result = replace(
            result, predicted_frames=frames, measured_frames=frames
        )  # format 1, as it was written
    if result.predicted and frames == result.predicted_frames:
        prediction = replace(prediction, measurement=result.predicted)
    is_changed = frames != result.measured_frames
    if is_changed or (result.measurement.edited and not is_whole):
        result = _renew(folder, result, prediction, has_pixels)
    folder.register(result := replace(result, measured_frames=frames, mask_stamp=stamp, drawn=_drawn(mask)))
    if decision.accepted and not site.keep(result):
        if not has_pixels:
            raise UserError(
                f"its image is needed to train on. Restore {result.origin.input_path}, and predict again."
            )
        site.add(result, image, mask)
    return result.measurement if is_changed else None


def _kept_cycle(result: Result, frames: list[int], *, has_phase_edits: bool) -> Cycle | None:
    """Someone who corrects only ED and ES means those frames, even if a neighbour is now fuller."""
    phases = result.measurement.phases.values()
    changed = {
        index for index, each in enumerate(frames) if [each] != result.predicted_frames[index : index + 1]
    }
    return Cycle(*phases) if phases and (has_phase_edits or changed <= set(phases)) else None


def _drawn(mask: np.ndarray) -> list[str]:
    return [name for name, each in STRUCTURES.items() if any((frame == each.value).any() for frame in mask)]


def _measured(result: Result, image: Image, mask: np.ndarray, cycle: Cycle | None) -> Prediction:
    before = result.measurement
    structures = structures_named({CAVITY.name, *result.structures, *_drawn(mask)})
    segmentation = Segmentation(mask, confidence=1)
    measurement, curve = measure(before.scan, segmentation, image, structures, result.acquisition, cycle)
    kept = [flag for flag in before.flags if flag.startswith(Flag.SAVED_AS)]
    others = {name: value for name, value in measurement.others.items() if name != "confidence"}
    measurement = replace(
        measurement, flags=(*measurement.flags, EDITED, *kept), others=others, series=before.series
    )
    return Prediction(measurement, mask, curve, image, structures, result.acquisition, result.base_first)


def _same_numbers(one: Measurement, other: Measurement) -> bool:
    names = ("lv_ml", "edv_ml", "esv_ml", "mass_g")
    return all(abs((getattr(one, name) or 0) - (getattr(other, name) or 0)) < 0.02 for name in names)


def _renew(folder: ResultsFolder, result: Result, prediction: Prediction, has_pixels: bool) -> Result:
    stem, measurement = result.stem, prediction.measurement
    users = [name for name in result.files if name in (MASK.format(stem), IMAGE.format(stem))]
    by_release = [] if result.method else [OVERLAY, "{}_ED_seg.dcm", "{}_ES_seg.dcm"]
    outdated = {*result.files, *(name.format(stem) for name in by_release)} - {*users, BEAT.format(stem)}
    if not has_pixels or (measurement.series and not prediction.image.sources):
        lacks = "no SEG was written" if has_pixels else "the pictures show contours alone"
        measurement = replace(measurement, flags=(f"input_missing: {lacks}", *measurement.flags))
    earlier = next(
        path for number in count(1) if not (path := folder.path / "earlier" / f"{stem}.{number}").exists()
    )
    table = folder.table()
    row = rows_of(table, result)[0]
    write_csv(
        earlier / "measurements.csv", table.columns, [{name: table.cell(row, name) for name in table.columns}]
    )
    for name in outdated:
        if (folder.path / name).exists():
            (folder.path / name).rename(earlier / name)
    files = writers(replace(prediction, measurement=measurement), with_image=False)
    del files[MASK]
    for name, write in files.items():
        write(folder.path / name.format(stem))
    result = replace(result, measurement=measurement, files=[*users, *(name.format(stem) for name in files)])
    folder.record(result, renew=True)
    return result
