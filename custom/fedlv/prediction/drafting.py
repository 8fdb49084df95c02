"""A study's result before it has a place in the results folder. Drafts are made side by side."""

import errno
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from fedlv.errors import UserError
from fedlv.prediction.copies import Copy
from fedlv.prediction.history import Entry, Version, frame_digest
from fedlv.prediction.outputs import Outputs
from fedlv.prediction.predictor import Predictor
from fedlv.prediction.recognition import Recognizer
from fedlv.prediction.result import Geometry, Origin, Result, short_checksum
from fedlv.prediction.results_store import pack
from fedlv.prediction.studies import Study

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@dataclass(frozen=True)
class Draft:
    """A study as it was read, with the stored results `alike` that have its images.

    If none of those will do, it has the `model`'s version, with its `frames` for the store, and its `files`
    by their names with {} for the stem.
    """

    result: Result
    alike: list[Entry]
    model: Version | None = None
    frames: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, tuple[Path, Copy]] = field(default_factory=dict)


@dataclass(frozen=True)
class Drafter:
    """Writes only in `scratch`."""

    predictor: Predictor
    recognizer: Recognizer
    scratch: Path

    def origin(self, study: Study, checksum: str = "") -> Origin:
        """Where the study's row comes from."""
        return Origin(
            study.input_path, checksum, str(self.predictor.path), short_checksum(self.predictor.checksum)
        )

    def attempt(self, study: Study, stamp: str) -> Draft | str:
        """A draft, or why the study cannot be measured. A full disk is no fault of a study, and is raised."""
        try:
            return self._draft(study, stamp)
        except Exception as error:  # whatever is wrong with one study, the others still get their numbers
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise
            return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"

    def _draft(self, study: Study, stamp: str) -> Draft:
        image, recognizer = study.read(), self.recognizer
        identity, checksum = study.identity(image), short_checksum(image.checksum())
        alike = recognizer.showing(study, image, identity.images, checksum)
        origin, method = self.origin(study, checksum), self.predictor.method
        result = Result(
            "", origin, Geometry.of(image), True, [], study.acquisition(image), identity, method, stamp
        )
        if recognizer.choose(study, filter(recognizer.is_current, alike)):
            return Draft(result, alike)
        prediction = self.predictor.segment(image, study)
        result = replace(
            result,
            geometry=Geometry.of(prediction.image),
            base_first=prediction.base_first,
            structures=[structure.name for structure in prediction.structures],
        )
        outputs = Outputs(result, prediction.image, prediction.mask, prediction.measurement)
        files, own = {}, Path(mkdtemp(dir=self.scratch))
        for name, write in outputs.writers(with_image=bool(image.sources) or study.kind == "pair").items():
            write(path := own / name.format("draft"))
            files[name] = path, Copy.of(path, 0)
        digests = [frame_digest(frame) for frame in prediction.mask]
        model = Version(0, digests, digests, prediction.measurement, "the model's mask")
        return Draft(result, alike, model, pack(zip(digests, prediction.mask, strict=True)), files)
