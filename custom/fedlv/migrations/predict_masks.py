"""The versions of a mask that can be recovered from the files of a released format."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from pydicom import dcmread

from fedlv.anatomy import CAVITY, MYOCARDIUM
from fedlv.data.identity import Identity, is_placeholder
from fedlv.data.images import Image, read_image
from fedlv.data.images.grid import NiftiGrid
from fedlv.data.images.image import Volume
from fedlv.data.label_checks import edge_fit
from fedlv.errors import UserError
from fedlv.measures.volumes import MYOCARDIUM_G_PER_ML, base_comes_first
from fedlv.migrations.predict_records import ReleasedResult
from fedlv.prediction.accepted import SITE, label_files
from fedlv.prediction.copies import Copies, Copy
from fedlv.prediction.corrections import frames_in, whole_mask
from fedlv.prediction.history import UNKNOWN_FRAME, Drop, Version, frame_digest, ventricles
from fedlv.prediction.result import IMAGE, MASK, Geometry, Result, short_checksum
from fedlv.prediction.results_store import pack
from fedlv.prediction.revision import without

_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")
_OWN_IMAGE = 0.3  # as in `check`: a cavity fits the edges of its own image better than this


@dataclass(frozen=True)
class Recovered:
    """A result for the store. Its last version is the one that was last measured."""

    result: Result
    versions: list[Version]
    frames: dict[str, bytes]
    copies: Copies


def recover(folder: Path, old: ReleasedResult) -> Recovered:
    """A file that is not as it was last measured gets no copy, and so is taken in as a correction."""
    result, mask_name, stored = _result(folder, old), MASK.format(old.stem), None
    image = result.geometry.blank()
    with suppress(UserError):
        stored = whole_mask(folder / mask_name, image, old.stem)
    if stored is not None and not old.predicted_frames:
        old, result = _as_format_2(old, result, stored)
    edits, count = dict(_phase_edits(folder, old, image)), len(image.volume.voxels)
    found = [*([] if stored is None else stored), *(mask for _, mask in edits.values())]
    found += _labels(folder, old, image)
    drops = [Drop(0, result.slice_index(number), name) for number in old.dropped for name in ventricles()]
    # The frames that are left, by the CRC that they have with the dropped slices and without them.
    whole = {_crc(frame): frame for frame in found[::-1]}
    measured = {_crc(without(frame[None], drops)[0]): frame for frame in found[::-1]}
    kept: dict[str, np.ndarray] = {}

    def digests(frames: Iterable[np.ndarray | None]) -> list[str]:
        named = [(UNKNOWN_FRAME if each is None else frame_digest(each), each) for each in frames]
        kept.update((digest, each) for digest, each in named if each is not None)
        return [digest for digest, _ in named]

    model = digests([whole.get(crc) for crc in old.predicted_frames] or [None] * count)
    versions = [Version(0, model, model, old.predicted or old.measurement, "the model's mask")]
    if old.measured_frames != old.predicted_frames:
        drawn = [measured.get(crc) for crc in old.measured_frames]
        frames = digests(each if each is None else without(each[None], drops)[0] for each in drawn)
        everywhere = sorted(drop._replace(frame=frame) for drop in drops for frame in range(count))
        change, undo = "corrected with an earlier release", 0 if versions[0].is_whole else None
        versions.append(
            Version(1, frames, digests(drawn), old.measurement, change, drops=everywhere, undo=undo)
        )
    last, names = versions[-1], [name for name in old.files if name != mask_name]
    copies = {
        name: [Copy.of(folder / name, last.number)] if (folder / name).is_file() else [] for name in names
    }
    copies |= {name: [Copy("", last.number)] for name in names if _is_saved_over(folder / name)}
    as_found = digests([] if stored is None else stored)
    replaced = {frame for frame, _ in edits.values()}
    is_measured = bool(as_found) and all(
        a == b or at in replaced for at, (a, b) in enumerate(zip(as_found, last.drawn, strict=True))
    )
    own = Copy.of(folder / mask_name, last.number)._replace(frames=(*as_found,)) if is_measured else None
    copies[mask_name] = [own or Copy("", last.number)]
    taken = {
        name: [Copy.of(folder / name, last.number)]
        for name, (frame, mask) in edits.items()
        if is_measured and frame_digest(mask) == last.drawn[frame]
    }
    return Recovered(result, versions, pack(kept.items()), Copies(copies, taken, last.number))


def _is_saved_over(path: Path) -> bool:
    """Whether another program's SEG lies in the place of fedlv's. Those releases did not read it."""
    if path.suffix != ".dcm" or not path.is_file():
        return False
    with suppress(Exception):  # each kind of damage has its own error
        return bool(dcmread(path, specific_tags=["Manufacturer"]).Manufacturer != "fedlv")
    return True


def _crc(frame: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(frame).data)


def _result(folder: Path, old: ReleasedResult) -> Result:
    """The grid is that of the mask or its image, which were saved on it, or else the input's."""
    files = [folder / form.format(old.stem) for form in (MASK, IMAGE)]
    reads: list[Callable[[], Image]] = [*(partial(read_image, path) for path in files), old.study.read]
    if any(flag == "slice_gap" for flag, _ in old.notes):  # only the input knows which slices
        reads.reverse()
    affine, (frames, slices, *plane) = np.array(old.affine or np.eye(4)), old.shape or (1, 1, 1, 1)
    between, rows, columns = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    grid = NiftiGrid.of(affine[:, [1, 2, 0, 3]], (*plane, slices, frames)[: 3 + (frames > 1)], slice_axis=2)
    image = Image(
        Volume(np.broadcast_to(0, (frames, slices, *plane)), (between, rows, columns)), affine, grid
    )
    for read in reads:
        with suppress(UserError, OSError):
            found = read()
            if not old.shape or (
                found.volume.voxels.shape == tuple(old.shape) and np.allclose(found.affine, affine, atol=0.01)
            ):
                image = replace(found, affine=affine) if old.shape else found
                break
    refusal = [["not_a_cine", "its brightness changes"]] * ("not_a_cine" in old.measurement.flags)
    patient, date = old.measurement.patient_id, old.measurement.study_date
    return Result(
        old.stem,
        old.origin,
        replace(Geometry.of(image), notes=[*old.notes, *refusal]),
        old.base_first,
        old.structures or ["lv", "myocardium"],
        old.acquisition,
        Identity(patient_id="" if is_placeholder(patient) else patient, date=date),
        old.method,
    )


def _as_format_2(old: ReleasedResult, result: Result, mask: np.ndarray) -> tuple[ReleasedResult, Result]:
    """Format 1 kept no checksums. Its mask is the model's if it gives the row, and its input if that fits."""
    image, before = result.geometry.blank(), old.measurement
    cavity = mask == CAVITY.value
    curve = cavity.sum(axis=(1, 2, 3)) * np.prod(image.volume.spacing) / 1000
    ed, es = before.ed_frame or 0, before.es_frame or 0
    wall = np.count_nonzero(mask[ed] == MYOCARDIUM.value) * np.prod(image.volume.spacing) / 1000
    found = {
        "lv_ml": curve[0],
        "edv_ml": curve[ed],
        "esv_ml": curve[es],
        "mass_g": wall * MYOCARDIUM_G_PER_ML,
    }
    if all(
        getattr(before, name) is None or abs(getattr(before, name) - ml) < 0.02 for name, ml in found.items()
    ):
        old = replace(old, predicted_frames=(crcs := [*map(_crc, mask)]), measured_frames=crcs)
    result = replace(result, base_first=base_comes_first(cavity[curve.argmax()], image.affine))
    with suppress(UserError, OSError):
        source = old.study.read()
        fits = source.volume.voxels.shape == mask.shape and np.allclose(
            source.affine, image.affine, atol=0.01
        )
        if fits and edge_fit(source.volume.voxels[ed], cavity[ed], image.volume.spacing[1]) > _OWN_IMAGE:
            origin = replace(result.origin, input_checksum=short_checksum(source.checksum()))
            result = replace(
                result, identity=old.study.identity(source), acquisition=old.study.acquisition(source)
            )
            result = replace(result, origin=origin, geometry=Geometry.of(source))
    return old, result


def _phase_edits(
    folder: Path, old: ReleasedResult, image: Image
) -> Iterator[tuple[str, tuple[int, np.ndarray]]]:
    """Each file that replaced one frame, with that frame and its mask."""
    frames = {f"_{phase}": frame for phase, frame in old.measurement.phases.items()} or {"": 0}
    for (phase, frame), ending in product(frames.items(), _ENDINGS):
        if (path := folder / f"{old.stem}{phase}_edited{ending}").exists():
            with suppress(UserError):  # `measure` will say why
                yield from ((path.name, each) for each in frames_in(path, image, frame).items())


def _labels(folder: Path, old: ReleasedResult, image: Image) -> Iterator[np.ndarray]:
    """An accepted label may be the only copy left of a correction that was saved over since."""
    for frame in [*old.measurement.phases.values()] or [0]:
        crc = f"{old.measured_frames[frame]:08x}" if old.measured_frames else ""
        path = folder / SITE / label_files(old.stem, old.origin.input_checksum, frame, crc)["label"]
        with suppress(UserError):
            yield from frames_in(path, image, frame).values()
