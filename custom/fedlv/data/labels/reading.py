"""The one entry point for every label format."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset, dcmread

from fedlv.data.archives import open_file
from fedlv.data.folder import volume_stem
from fedlv.data.images import Image, read_image
from fedlv.data.labels.contour_files import cvi42_regions, read_workspace, short_axis_images, text_regions
from fedlv.data.labels.dicom_objects import rtstruct_regions, seg_regions
from fedlv.data.labels.finding import FORMATS, contour_format, find_labels, not_read
from fedlv.data.labels.legend import Legend
from fedlv.data.labels.marking import Labels
from fedlv.data.labels.mask_files import MaskFile
from fedlv.data.labels.segments import Region, compose
from fedlv.data.labels.slices import Slices
from fedlv.errors import UserError

_DICOM_READERS = {"SEG": seg_regions, "RTSTRUCT": rtstruct_regions}


def read_pair(scan: Path, labels: Sequence[Path], legend: Legend, own: Legend) -> tuple[Image, Labels]:
    """An image, and on its grid the labels in some files or folders.

    `legend` explains the values in mask files. Named segments follow `own`, site.yaml's legend. Of a slice
    that was taken twice, the image shows the take that was contoured.
    """
    files, notes = find_labels(labels)
    if volume_stem(files[0]):
        mask = MaskFile(files[0])  # first, because it shrinks once it is read
        image = read_image(scan)
        found = mask.on(image, legend, own)
    else:
        contours = list(map(_ContourFile, files))
        image = read_image(scan, {uid for each in contours for uid in each.drawn_on})
        found = compose([region for each in contours for region in each.on(image)], image, own, labels[0])
    return image, replace(found, notes=(*notes, *found.notes))


def read_labels(image: Image, labels: Sequence[Path], legend: Legend, own: Legend) -> Labels:
    """A corrected mask, for an image that is already read.

    An editor names the segments of a mask that it opens after their values, so Segment_1 is `legend`'s 1.
    """
    files, _ = find_labels(labels)
    own = {name: tuple(f"segment {value}" for value in values) for name, values in legend.items()} | {**own}
    if volume_stem(files[0]):
        return MaskFile(files[0]).on(image, legend, own)
    return compose(
        [region for file in files for region in _ContourFile(file).on(image)], image, own, labels[0]
    )


class _ContourFile:
    """A file of any contour format. `drawn_on` has the UIDs of the images that its contours name."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, contour_format(path)
        if not self._format:
            raise UserError(not_read(path) or f"{path}: not a label that fedlv reads. Give {FORMATS}.")
        self.drawn_on: set[str] = set()
        with self._blamed():
            if self._format in _DICOM_READERS:
                with open_file(path) as file:
                    self._dataset = dcmread(file, force=True)
                self.drawn_on = _referred_to(self._dataset)
            elif self._format == "cvi42":
                self._workspace = read_workspace(path)
                self.drawn_on = short_axis_images(self._workspace)

    def on(self, image: Image) -> list[Region]:
        with self._blamed():
            slices = Slices(image, self._path)
            if self._format in _DICOM_READERS:
                return list(_DICOM_READERS[self._format](self._dataset, slices))
            return list(
                text_regions(self._path, slices)
                if self._format == "text"
                else cvi42_regions(self._workspace, slices)
            )

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # anonymisers leave many invalid values
                yield
        except (UserError, MemoryError):
            raise
        except Exception as error:  # each parser and decoder has its own errors
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"{self._path}: not readable as {self._format} ({cause}). Copy or export it again."
            ) from None


def _referred_to(file: Dataset) -> set[str]:
    """The images that its frames or contours name or, failing that, the file as a whole."""
    own = [*file.get("PerFrameFunctionalGroupsSequence", ()), *file.get("ROIContourSequence", ())]
    for items in (own, [file]):
        elements = (element for item in items for element in item.iterall())
        if uids := {str(each.value) for each in elements if each.keyword == "ReferencedSOPInstanceUID"}:
            return uids
    return set()
