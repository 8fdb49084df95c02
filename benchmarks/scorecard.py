"""What `predict` makes of real scans with a run's models. Run it before and after any change to segmenting.

pairs   each validation subject's ED and ES, with its site's model
frames  the same frames, each alone, with the global model
cines   whole beats: all must get numbers, and the validation subjects' are scored
flags   spoilt pairs and cines. A row is badly wrong if its EDV is off by 20 % or its EF by 10 points, against
        the whole scan's labels, or if the scan is no heartbeat

A jump is the largest distance of a frame's volume from its neighbours' mean, in % of the largest volume.
"""

import argparse
import json
import shutil
import tempfile
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from fedlv.anatomy import CAVITY, RIGHT_VENTRICLE, STRUCTURES
from fedlv.data.images.image import volume_ml
from fedlv.data.phantoms import save_nifti
from fedlv.data.site import open_site, site_folders
from fedlv.errors import UserError
from fedlv.files import read_json, write_json
from fedlv.hospital.evaluation import score_structure
from fedlv.hospital.state import SiteState
from fedlv.measures.volumes import apex_comes_first, ejection_fraction
from fedlv.prediction import Predictor
from spoiling import broken_beats, degraded, no_cines

COUNTS = ("misses", "refusals", "flagged")


class Scorecard:
    """Each part returns figures by group and name, as lists with a value for each scan or subject."""

    def __init__(self, options, scratch):
        self.options, self.scratch, self.predictor = options, scratch, cache(self._predictor)
        self.folders = site_folders(options.sites)
        self.splits = {
            site: read_json(SiteState(options.run / "sites" / site).splits)["subjects"]
            for site in self.folders
        }

    def _predictor(self, site):
        package = self.options.run / (f"sites/{site}/model" if site else "global")
        package = shutil.copytree(package, self.scratch / str(site))
        if self.options.rule:
            described = read_json(package / "model.json")
            rules = {key: json.loads(value) for key, value in (each.split("=") for each in self.options.rule)}
            write_json(package / "model.json", described | {"rules": described.get("rules", {}) | rules})
        return Predictor(package)

    def predict(self, site, voxels, spacing):
        save_nifti(np.float32(voxels), spacing, self.scratch / "scan.nii")
        return self.predictor(None if self.options.use_global else site)(self.scratch / "scan.nii")

    def subjects(self):
        for name, folder in self.folders.items():
            site, chosen = open_site(folder), self.splits[name][self.options.subset]
            for beat in site.reader().beats(scan for scan in site.scans if scan.subject in chosen):
                yield name, beat

    def beats(self):
        """Each cine with its subject's site and subset."""
        places = {
            subject: (site, subset)
            for site, subsets in self.splits.items()
            for subset, subjects in subsets.items()
            for subject in subjects
        }
        site = open_site(self.options.cines)
        for beat in site.reader().beats(site.scans):
            yield *places[beat.scans[0][1].scan.subject], beat

    def pairs(self):
        for site, beat in self.subjects():
            yield site, figures_of(self.predict(site, beat.volume.voxels, beat.volume.spacing), beat)

    def frames(self):
        for site, beat in self.subjects():
            for _, scan in beat.scans:
                yield site, overlaps(self.predict(None, scan.voxels, scan.spacing).mask[0], scan)

    def cines(self):
        for site, subset, beat in self.beats():
            if subset == self.options.subset or not self.options.quick:
                prediction = self.predict(site, beat.volume.voxels, beat.volume.spacing)
                figures = [*figures_of(prediction, beat), *jumps(prediction.mask)]
                yield subset, [each for each in figures if each[0] != "flagged"]  # these stacks are cut short

    def spoilt(self):
        """Each version of each scan: its kind, site, voxels and spacing, and the true EDV and ESV, if any."""
        rng = np.random.default_rng(0)
        for site, beat in self.subjects():
            (ed, fullest), (es, _) = scans = sorted(beat.scans, key=lambda each: -labelled_ml(each[1]))
            cavity = np.zeros(beat.volume.voxels.shape[1:], bool)
            cavity[: len(fullest.mask)] = fullest.mask == CAVITY.value
            order = -1 if apex_comes_first(cavity.sum(axis=(1, 2))) else 1
            frames, cavity = beat.volume.voxels[[ed, es], ::order], cavity[::order]
            for kind, voxels in [("unspoilt", frames), *degraded(frames, cavity, rng)]:
                yield kind, site, voxels, fullest.spacing, [labelled_ml(scan) for _, scan in scans]
            for kind, voxels in no_cines(frames[0], cavity):
                yield kind, site, voxels, fullest.spacing, None
        for site, subset, beat in self.beats():
            if subset == self.options.subset:
                cine, spacing = beat.volume.voxels, beat.volume.spacing
                (_, fullest), (es, emptiest) = beat.scans
                volumes = [labelled_ml(fullest), labelled_ml(emptiest)]
                yield "80% of the beat", site, cine[: round(0.8 * len(cine))], spacing, volumes
                for kind, voxels in broken_beats(cine, es, rng):
                    yield kind, site, voxels, spacing, None

    def flags(self):
        for kind, site, voxels, spacing, volumes in self.spoilt():
            try:
                row = self.predict(site, voxels, spacing).measurement
            except UserError:
                row = None
            if row is None or row.failed:
                yield kind, "no numbers"
                continue
            is_wrong = not volumes or abs(row.edv_ml / volumes[0] - 1) > 0.2
            is_wrong = is_wrong or abs(row.ef_percent - ejection_fraction(*volumes)) > 10
            yield kind, f"{'wrong' if is_wrong else 'right'}, {'flagged' if row.flags else 'unflagged'}"


def labelled_ml(scan):
    return volume_ml(scan.mask == CAVITY.value, scan.spacing)


def overlaps(mask, scan):
    for name in scan.labelled:
        score = score_structure(STRUCTURES[name], scan, mask[: len(scan.mask)])
        yield f"{name} Dice", score.dice
        if name == CAVITY.name:
            yield from (("lowest", score.dice), ("misses", score.dice == 0))


def figures_of(prediction, beat):
    """Dice is the mask's at the labelled frames. Volumes are the row's, at the frames that it chose."""
    for frame, scan in beat.scans:
        yield from overlaps(prediction.mask[frame], scan)
    row = prediction.measurement
    yield from (("refusals", row.failed), ("flagged", bool(row.flags)))
    if not row.failed:
        esv, edv = sorted(labelled_ml(scan) for _, scan in beat.scans)
        yield from (("EDV error", abs(row.edv_ml - edv)), ("ESV error", abs(row.esv_ml - esv)))
        yield "EF error", abs(row.ef_percent - ejection_fraction(edv, esv))


def jumps(mask):
    for structure in (CAVITY, RIGHT_VENTRICLE):
        curve = np.count_nonzero(mask == structure.value, axis=(1, 2, 3))
        yield f"{structure.name} jump", 100 * np.abs(np.diff(curve, 2)).max() / 2 / max(curve.max(), 1)


def table_of(title, results):
    groups = defaultdict(lambda: defaultdict(list))
    for group, figures in results:
        for name, value in figures:
            groups[group][name].append(value)
            groups["all"][name].append(value)
    names = list(groups["all"])
    table = Table(title, *names, box=None)
    for group in sorted(groups, key=lambda group: group == "all"):
        table.add_row(group, *(cell(name, groups[group][name]) for name in names))
    return table


def cell(name, values):
    if not values or name in COUNTS:
        return f"{sum(values)}/{len(values)}" if values else ""
    return f"{min(values):.3f}" if name == "lowest" else f"{np.mean(values):.{4 if 'Dice' in name else 2}f}"


def flag_table(results):
    counts = Counter(results)
    outcomes = sorted({outcome for _, outcome in counts})
    table = Table("flags", *outcomes, box=None)
    for kind in dict.fromkeys(kind for kind, _ in counts):
        table.add_row(kind, *(str(counts[kind, outcome]) for outcome in outcomes))
    every = Counter(outcome for _, outcome in counts.elements())
    marked = counts["unspoilt", "right, flagged"] + counts["unspoilt", "no numbers"]
    table.caption = (
        f"Flagged: {every['wrong, flagged']} of {every['wrong, flagged'] + every['wrong, unflagged']} badly "
        f"wrong rows, and {marked} of {marked + counts['unspoilt', 'right, unflagged']} sound unspoilt ones."
    )
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, help="a finished run")
    parser.add_argument("sites", type=Path, help="the sites that it ran on")
    parser.add_argument("cines", type=Path, help="a site with whole beats of some of their subjects")
    parser.add_argument("--parts", default="pairs,frames,cines,flags")
    parser.add_argument("--rule", action="append", metavar="KEY=VALUE", help="changes `rules` in model.json")
    parser.add_argument(
        "--global", action="store_true", dest="use_global", help="the global model throughout"
    )
    parser.add_argument("--quick", action="store_true", help="leave out the training subjects' cines")
    parser.add_argument("--subset", default="validation", help="`test` is for reporting, never for choosing")
    options, console = parser.parse_args(), Console(width=140)
    with tempfile.TemporaryDirectory() as scratch:
        card = Scorecard(options, Path(scratch))
        for part in options.parts.split(","):
            results = getattr(card, part)()
            console.print(flag_table(results) if part == "flags" else table_of(part, results), "")


if __name__ == "__main__":
    main()
