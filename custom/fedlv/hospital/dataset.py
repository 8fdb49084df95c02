"""A site's scans as the learning code needs them: summaries of the training crops, and cached slices."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from fedlv.anatomy import structures_named
from fedlv.data.scan import LabelledScan
from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.files import read_json, write_json
from fedlv.histogram import histogram_of, mean_histogram
from fedlv.hospital.state import SiteState
from fedlv.learning.amplitude import amplitude_of
from fedlv.learning.augment import CONTEXT
from fedlv.learning.cache import SliceCache, discard_cache, is_cached, write_cache
from fedlv.learning.crops import Preprocessing, Window, cavity_centre, content_box
from fedlv.learning.package import preprocessing_for
from fedlv.protocol.faults import Fault, SiteError
from fedlv.protocol.orders import MatchOrder
from fedlv.protocol.reports import AmplitudeReport, HistogramReport, MatchReport
from fedlv.settings import Settings


def training_histogram(scans: Iterable[LabelledScan], settings: Settings) -> np.ndarray:
    """Step 1: the mean histogram of the scans' crops, before any matching."""
    return _mean_histogram(scans, _unmatched(settings))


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
            yield scan

    def histogram(self) -> HistogramReport:
        """Step 1."""
        path = self._state.cache / "summary.json"
        if not path.exists():
            labelled: list[set[str]] = []

            def noting_labels() -> Iterator[LabelledScan]:
                for scan in self.scans("train"):
                    labelled.append(set(scan.labelled))
                    yield scan

            report = HistogramReport(
                histogram=training_histogram(noting_labels(), self._settings).tolist(),
                training_subjects=len(self._splits["train"]),
                training_scans=len(labelled),
                structures=tuple(set().union(*labelled) & set(self._settings.structures)),
                phantom=self._site.config.phantom,
            )
            write_json(path, report.model_dump())
        return HistogramReport.model_validate(read_json(path))

    def amplitude(self) -> AmplitudeReport:
        """The mean Fourier amplitude of the training crops, each scan counting once."""
        crops = _crops(self.scans("train"), _unmatched(self._settings))
        total = np.zeros((self._settings.crop_size, self._settings.crop_size // 2 + 1))
        for levels, _ in crops:
            total += amplitude_of(levels).mean(axis=0)
        return AmplitudeReport(amplitude=(total / self.histogram().training_scans).tolist())

    def match(self, order: MatchOrder) -> MatchReport:
        """Step 3: adopt the global histogram and preprocess the training slices with it."""
        path, target = self._state.histograms, {"global": order.histogram, "amplitude": order.amplitude}
        if path.exists() and any(read_json(path).get(key) != value for key, value in target.items()):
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
            before = after = self.histogram().histogram
            preprocessing = preprocessing_for(self._settings, order.histogram, before)
            if preprocessing.rule != "percentile":
                after = _mean_histogram(self.scans("train"), preprocessing).tolist()
            write_json(path, target | {"before": before, "after": after})
        self.training_slices()
        return MatchReport(histogram=read_json(path)["after"])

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


def _unmatched(settings: Settings) -> Preprocessing:
    return preprocessing_for(settings.changed(matching="none"), None)


def _crops(
    scans: Iterable[LabelledScan], preprocessing: Preprocessing
) -> Iterator[tuple[np.ndarray, Window]]:
    for scan in scans:
        window = preprocessing.window(cavity_centre(scan.mask), scan.spacing, content_box(scan.image))
        yield preprocessing.levels(scan.image, window), window


def _mean_histogram(scans: Iterable[LabelledScan], preprocessing: Preprocessing) -> np.ndarray:
    crops = _crops(scans, preprocessing)
    return mean_histogram([histogram_of(levels[(..., *window.inside())]) for levels, window in crops])
