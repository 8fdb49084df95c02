"""A site's scans as the learning code needs them: histograms of the training crops, and cached slices."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedlv.data.scan import LabelledScan
from fedlv.data.site import Site
from fedlv.data.splits import Splits
from fedlv.files import read_json, write_json
from fedlv.histogram import histogram_of, mean_histogram
from fedlv.hospital.state import SiteState
from fedlv.learning.augment import CONTEXT
from fedlv.learning.cache import SliceCache, index_path, write_cache
from fedlv.learning.crops import Preprocessing, cavity_centre, content_box
from fedlv.learning.package import preprocessing_for
from fedlv.protocol.reports import Fault, HistogramReport, MatchReport, SiteError
from fedlv.settings import Settings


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
        subjects = set(self._splits[subset])
        for scan in self._site.reader().each(scan for scan in self._site.scans if scan.subject in subjects):
            self._on_scan()
            yield scan

    def histogram(self) -> HistogramReport:
        """Step 1: the mean histogram of the training crops."""
        path = self._state.cache / "histogram.json"
        if not path.exists():
            histograms, myocardium = self._histograms(
                preprocessing_for(self._settings.changed(matching="none"), None)
            )
            report = HistogramReport(
                histogram=mean_histogram(histograms).tolist(),
                training_subjects=len(self._splits["train"]),
                training_scans=len(histograms),
                labels_myocardium=myocardium,
                phantom=self._site.config.phantom,
            )
            write_json(path, report.model_dump())
        return HistogramReport.model_validate(read_json(path))

    def match(self, global_histogram: list[float] | None) -> MatchReport:
        """Step 3: adopt the global histogram and preprocess the training slices with it."""
        if self._state.histograms.exists() and self._adopted()["global"] != global_histogram:
            if self._state.checkpoints.exists() or self._state.model.exists():
                raise SiteError(
                    Fault.SETTINGS_CHANGED,
                    f"{self._state.root} holds a study with another global histogram. Start a new study.",
                )
            self._state.histograms.unlink()
            shutil.rmtree(self._state.cache, ignore_errors=True)
            self._open.clear()
        if not self._state.histograms.exists():
            before = self.histogram().histogram
            preprocessing = preprocessing_for(self._settings, global_histogram, before)
            unchanged = preprocessing.rule == "percentile"
            after = before if unchanged else mean_histogram(self._histograms(preprocessing)[0]).tolist()
            write_json(self._state.histograms, {"global": global_histogram, "before": before, "after": after})
        self.training_slices()
        return MatchReport(histogram=self._adopted()["after"])

    def preprocessing(self, *, own: bool) -> Preprocessing:
        """This site's `own` rule, or the global model's, which knows nothing of the site."""
        adopted = self._adopted()
        return preprocessing_for(self._settings, adopted["global"], adopted["before"] if own else None)

    def training_slices(self) -> SliceCache:
        return self._slices(self._state.training_slices, "train", own=True, width=CONTEXT)

    def validation_slices(self, *, own: bool) -> SliceCache:
        name = "validation-own" if own and self._settings.matching == "site" else "validation"
        return self._slices(self._state.cache / f"{name}.bin", "validation", own=own, width=1)

    def _slices(self, path: Path, subset: str, *, own: bool, width: int) -> SliceCache:
        if path not in self._open:
            if not index_path(path).exists():
                write_cache(
                    path, self.scans(subset), self.preprocessing(own=own), width * self._settings.crop_size
                )
            self._open[path] = SliceCache([path], self._device)
        return self._open[path]

    def _adopted(self) -> dict[str, Any]:
        return read_json(self._state.histograms)

    def _histograms(self, preprocessing: Preprocessing) -> tuple[list[np.ndarray], bool]:
        histograms, myocardium = [], False
        for scan in self.scans("train"):
            window = preprocessing.window(cavity_centre(scan.mask), scan.spacing, content_box(scan.image))
            histograms.append(histogram_of(preprocessing.levels(scan.image, window)[(..., *window.inside())]))
            myocardium |= scan.has_myocardium
        return histograms, myocardium
