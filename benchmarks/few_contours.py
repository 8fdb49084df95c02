"""What `personalize` makes of a few patients, at a hospital that took no part.

Each hospital is left out in turn. Its first site then personalises the others' global model on 3, 5 and 10 of
its training subjects. The figure is the cavity's Dice on that site's test subjects, beside that of the model
which the site gets by taking part.
"""

import argparse
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from fedlv.data.site import open_site
from fedlv.data.splits import draw_order
from fedlv.files import read_json
from fedlv.hospital.enrolment import with_store
from fedlv.hospital.evaluation import score_beat
from fedlv.hospital.latecomer import cross_validated, with_enough_passes
from fedlv.hospital.state import SiteState
from fedlv.learning.device import choose_device
from fedlv.learning.package import Model
from fedlv.segmentation.segmenter import Segmenter
from fedlv.settings import Settings, parse_assignments
from new_hospital import add_hospitals, trained

PATIENTS = (3, 5, 10)


def only(site, subjects):
    return replace(site, rows=tuple(row for row in site.rows if row.subject in subjects))


def personalised(model, site):
    """The model that `personalize` delivers, if these are all the site's subjects."""
    settings = with_enough_passes(Settings.from_stored(model.description.provenance["settings"]), site)
    with TemporaryDirectory() as scratch:
        state = SiteState(Path(scratch))
        state.cache.mkdir()
        cross_validated(site.folder.name, with_store(site, state), site.subjects, state, settings, model)
        return Model.load(state.model)


def cavity_dice(model, site):
    segmenter = Segmenter(model, choose_device("auto"))
    beats = site.reader().beats(site.scans)
    return mean(
        each.lv_dice for beat in beats for each in score_beat("", segmenter, beat, oracle_crop=False)[0]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_hospitals(parser)
    parser.add_argument("--subset", default="test", help="`validation` is the one for choosing")
    options = parser.parse_args()
    settings = parse_assignments(options.set)
    everyone = trained(options.sites, chain(*options.hospitals), options.out / "everyone", settings)
    for hospital in options.hospitals:
        name, others = hospital[0], [each for each in options.hospitals if each != hospital]
        site, state = open_site(options.sites / name), SiteState(everyone / "sites" / name)
        splits = read_json(state.splits)["subjects"]
        without = trained(options.sites, chain(*others), options.out / f"without-{name}", settings)
        models = {"as given": Model.load(without / "global")}
        for count in PATIENTS:
            few = only(site, draw_order(splits["train"], 0)[:count])
            models[f"{len(few.subjects)} patients"] = personalised(models["as given"], few)
        models["taking part"] = Model.load(state.model)
        scored = only(site, splits[options.subset])
        cells = [f"{title} {cavity_dice(model, scored):.3f}" for title, model in models.items()]
        print(f"{name}, {len(scored.subjects)} subjects:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
