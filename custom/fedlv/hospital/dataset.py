"""A site's scans as the learning code needs them: summaries of the training crops, and cached slices."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedlv.anatomy import structures_named
from fedlv.data.labels.corrected import as_reference
from fedlv.data.scan import LabelledBeat, LabelledScan
from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.files import read_json, write_json
from fedlv.histogram import coarse, histogram_of, mean_histogram, quantiles_of
from fedlv.hospital.state import SiteState
from fedlv.learning.augment import CONTEXT
from fedlv.learning.cache import SliceCache, discard_cache, is_cached, write_cache
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box
from fedlv.learning.package import preprocessing_for
from fedlv.protocol.orders import MatchOrder
from fedlv.protocol.reports import Fault, SiteError
from fedlv.schema import Record
from fedlv.settings import Settings, Structures


class TrainingSet(Record):
    """The training scans in brief. `histogram` is their crops' mean in full detail, which never leaves."""

    histogram: list[float]
    training_subjects: int
    training_scans: int
    structures: Structures
    phantom: bool


def training_histogram(scans: Iterable[LabelledScan], settings: Settings) -> np.ndarray:
    """Step 1: the mean histogram of the scans' crops, before any matching."""
    return _mean_histogram(scans, preprocessing_for(settings.changed(matching="none"), None))


class SiteDataset:
    """Everything made here is kept in `state`, because a task may run in a fresh process."""

    def __init__(
        self,
        site: Site,
        splits: Splits,
        state: SiteState,
        settings: Settings,
        device: torch.device,
        on_scan: Callable[[], None],
    ) -> None:
        self._site, self._splits, self._state = site, splits, state
        self._settings, self._device, self._on_scan = settings, device, on_scan
        self._open: dict[Path, SliceCache] = {}

    def scans(self, subset: str) -> Iterator[LabelledScan]:
        """The scans of one subset, read one at a time."""
        subjects = set(self._splits[subset])
        for scan in self._site.reader().each(scan for scan in self._site.scans if scan.subject in subjects):
            self._on_scan()
            yield scan if subset == "train" else as_reference(scan)

    def beats(self, subset: str) -> Iterator[LabelledBeat]:
        """The same with their cines, or as ED and ES pairs."""
        subjects = set(self._splits[subset])
        for beat in self._site.reader().beats(scan for scan in self._site.scans if scan.subject in subjects):
            self._on_scan()
            yield beat

    def summary(self) -> TrainingSet:
        """Step 1."""
        path = self._state.cache / "summary.json"
        if not path.exists():
            labelled: list[set[str]] = []

            def noting_labels() -> Iterator[LabelledScan]:
                for scan in self.scans("train"):
                    labelled.append(set(scan.labelled))
                    yield scan

            summary = TrainingSet(
                histogram=training_histogram(noting_labels(), self._settings).tolist(),
                training_subjects=len(self._splits["train"]),
                training_scans=len(labelled),
                structures=tuple(set().union(*labelled) & set(self._settings.structures)),
                phantom=self._site.config.phantom,
            )
            write_json(path, summary.model_dump())
        return TrainingSet.model_validate(read_json(path))

    def match(self, order: MatchOrder) -> None:
        """Step 3: adopt the global histogram and preprocess the training slices with it."""
        histogram = order.histogram and coarse(order.histogram)
        path, target = self._state.histograms, {"global": histogram, "amplitude": order.amplitude}
        if path.exists() and not _is_adopted(read_json(path), order):
            if self._state.checkpoints.exists() or self._state.model.exists():
                raise SiteError(
                    Fault.SETTINGS_CHANGED,
                    f"{self._state.root} holds a study with another global histogram. Start a new study.",
                )
            for cache in self._state.cache.glob("*.bin"):
                discard_cache(cache)
            path.unlink()
            self._open.clear()
        if not path.exists():
            before = after = coarse(self.summary().histogram)
            preprocessing = preprocessing_for(self._settings, histogram, before)
            if preprocessing.rule != "percentile":
                after = _mean_histogram(self.scans("train"), preprocessing).tolist()
            write_json(path, target | {"before": before, "after": after})
        self.training_slices()

    def preprocessing(self, *, for_site: bool) -> Preprocessing:
        """The rule of this site's own model, or else the global model's, which knows nothing of the site."""
        adopted = read_json(self._state.histograms)
        site_histogram = adopted["before"] if for_site else None
        return preprocessing_for(self._settings, adopted["global"], site_histogram, adopted.get("amplitude"))

    def training_slices(self) -> SliceCache:
        """Wide windows, from which training cuts its crops."""
        size = CONTEXT * self._settings.crop_size
        return self._slices(self._state.training_slices, "train", size, for_site=True)

    def validation_slices(self, *, for_site: bool) -> SliceCache:
        """Crops around the label, preprocessed for the site's model or for the global one."""
        name = "validation-own" if for_site and self._settings.matching == "site" else "validation"
        path = self._state.cache / f"{name}.bin"
        return self._slices(path, "validation", self._settings.crop_size, for_site=for_site)

    def _slices(self, path: Path, subset: str, size: int, *, for_site: bool) -> SliceCache:
        if path not in self._open:
            if not is_cached(path):
                structures = structures_named(self._settings.structures)
                write_cache(path, self.scans(subset), structures, self.preprocessing(for_site=for_site), size)
            self._open[path] = SliceCache([path], self._device)
        return self._open[path]


def _is_adopted(stored: dict[str, Any], order: MatchOrder) -> bool:
    """A study that an earlier release began has a fine histogram here, and a coarse one on the server."""
    adopted, ordered = (each and quantiles_of(each) for each in (stored["global"], order.histogram))
    return adopted == ordered and stored.get("amplitude") == order.amplitude


def _mean_histogram(scans: Iterable[LabelledScan], preprocessing: Preprocessing) -> np.ndarray:
    histograms = []
    for scan in scans:
        window = preprocessing.window(cavity_centre(scan.mask), scan.spacing, content_box(scan.voxels))
        histograms.append(histogram_of(preprocessing.levels(scan.voxels, window)[(..., *window.inside())]))
    return mean_histogram(histograms)
