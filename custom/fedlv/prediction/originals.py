"""The images that a stored result was made from. Its input may be gone by now, or be another scan."""

from contextlib import suppress
from dataclasses import replace

from fedlv.data.images import Image, read_image
from fedlv.errors import UserError
from fedlv.prediction.history import Entry
from fedlv.prediction.result import IMAGE
from fedlv.prediction.results_store import ResultsStore


def original_image(store: ResultsStore, entry: Entry, *, with_sources: bool = False) -> Image | None:
    """Its grey values, if they can still be had. The folder's copy is quicker, but has no DICOM sources."""
    readers = (_from_input, _from_copy) if with_sources else (_from_copy, _from_input)
    for read in readers:
        with suppress(UserError, OSError):
            if image := read(store, entry):
                return image
    return None


def _from_input(store: ResultsStore, entry: Entry) -> Image | None:
    study = store.study(entry)
    image = study.read()
    is_unchanged = entry.result.stamp and study.stamp() == entry.result.stamp
    return image if is_unchanged or entry.result.was_made_from(image) else None


def _from_copy(store: ResultsStore, entry: Entry) -> Image | None:
    if not entry.copies.held(store.folder, name := IMAGE.format(entry.stem)):
        return None
    blank, copy = entry.result.geometry.blank(), read_image(store.folder / name)
    fits = copy.volume.voxels.shape == blank.volume.voxels.shape
    return replace(blank, volume=replace(blank.volume, voxels=copy.volume.voxels)) if fits else None
