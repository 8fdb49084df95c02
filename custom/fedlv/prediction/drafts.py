"""A study's result before it has a place in the results folder. Drafts can be made side by side."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from fedlv.data.images import read_image
from fedlv.errors import UserError
from fedlv.prediction.measurement import LEADING_COLUMNS
from fedlv.prediction.outputs import writers
from fedlv.prediction.predictor import Prediction, Predictor
from fedlv.prediction.records import MASK, Origin, Result, frame_checksums, short_checksum
from fedlv.prediction.results import ResultsFolder
from fedlv.prediction.studies import Study


@dataclass(frozen=True)
class Draft:
    """`files` are by their names, with {} for the stem. A `result` with no stem is new to the folder."""

    result: Result
    files: dict[str, Path]


@dataclass(frozen=True)
class Drafter:
    """Reads the `folder`, but writes only in `scratch`."""

    predictor: Predictor
    folder: ResultsFolder
    scratch: Path

    def origin(self, study: Study) -> Origin:
        """Its input's checksum is not yet known."""
        return Origin(study.input_path, "", str(self.predictor.path), short_checksum(self.predictor.checksum))

    def finished(self, study: Study, checksum: str) -> Result | None:
        """The whole result that the folder has for this input, by this very method."""
        return next((each for each in self._whole(study) if each.origin.input_checksum == checksum), None)

    def draft(self, study: Study) -> Draft | Result:
        """A draft, or the folder's result if that needs nothing. Raises if the study cannot be measured."""
        stamp = study.stamp()
        if unchanged := next(
            (each for each in self._whole(study) if stamp and each.input_stamp == stamp), None
        ):
            return unchanged
        image = study.read()
        origin = replace(self.origin(study), input_checksum=short_checksum(image.checksum()))
        if touched := self.finished(study, origin.input_checksum):
            return replace(touched, study=study, input_stamp=stamp)
        prediction, method = self.predictor.segment(image, study), self.predictor.method
        same = (
            each.stem
            for each in self._earlier(study)
            if each.origin.input_checksum in ("", origin.input_checksum)
            and (each.method == method or _is_same(each, prediction, self.folder.path))
        )
        result = replace(
            _result_of(prediction, study, origin, next(same, "")), method=method, input_stamp=stamp
        )
        files, own = {}, Path(mkdtemp(dir=self.scratch))
        for name, write in writers(
            prediction, with_image=bool(image.sources) or study.kind == "pair"
        ).items():
            files[name] = own / name.format("draft")
            write(files[name])
        return Draft(result, files)

    def _earlier(self, study: Study) -> Iterable[Result]:
        origin = self.origin(study)
        return (
            each
            for each in self.folder.results.values()
            if (each.origin.input_path, each.origin.model_checksum)
            == (origin.input_path, origin.model_checksum)
            and (each.study.height_m, each.study.weight_kg) == (study.height_m, study.weight_kg)
            # The model's mask must never take the place of a corrected one that was accepted.
            and (not each.measurement.edited or (self.folder.path / each.files[0]).exists())
        )

    def _whole(self, study: Study) -> Iterable[Result]:
        """What is missing of a corrected result is for `measure` to write."""
        return (
            each
            for each in self._earlier(study)
            if each.method == self.predictor.method
            and (each.measurement.edited or all((self.folder.path / name).exists() for name in each.files))
        )


def _result_of(prediction: Prediction, study: Study, origin: Origin, stem: str) -> Result:
    image, frames = prediction.image, frame_checksums(prediction.mask)
    return Result(
        study,
        origin,
        prediction.measurement,
        stem,
        [],
        acquisition=prediction.acquisition,
        structures=[structure.name for structure in prediction.structures],
        notes=[[note.flag, note.cause] for note in image.notes],
        affine=image.affine.tolist(),
        shape=list(prediction.mask.shape),
        base_first=prediction.base_first,
        predicted_frames=frames,
        measured_frames=frames,
    )


def _is_same(earlier: Result, prediction: Prediction, folder: Path) -> bool:
    """Whether another version of fedlv left just what this one would write, so that one row serves both."""
    try:
        stored = read_image(folder / MASK.format(earlier.stem))
    except UserError:
        return False
    before, now = earlier.measurement, prediction.measurement
    return (
        all(getattr(before, name) == getattr(now, name) for name in LEADING_COLUMNS if name != "flags")
        and set(now.flags) <= set(before.flags)
        and np.allclose(stored.affine, prediction.image.affine, atol=0.01)
        and np.array_equal(stored.volume.voxels, prediction.mask)
    )
