"""Commands, edits, stale tables and kills, in any order, lose no version and make no false label."""

# ruff: noqa: F811  (fixtures are imported)
import os
import random
import shutil
import signal
import sqlite3
import sys
from functools import partial

import numpy as np
import pytest

from fedlv.data.phantoms import save_nifti
from fedlv.prediction import accept, predict, remeasure
from fedlv.prediction.results_store import connect
from fedlv.prediction.revision import Revision
from results_folders import cavity_ml, history, labels_of, model, no_pictures, rows_of  # noqa: F401
from support import load_csv, rewrite, voxels

STEMS = ("a", "b")


def killed_after(steps, act):
    """Run `act` in a copy of this process, which dies at that SQL change, or rename or removal of a file."""
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
        return
    left, real = iter(range(steps)), sqlite3.connect

    def step(counts):
        if counts and next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        database = real(*arguments, **options)
        database.set_trace_callback(lambda sql: step(sql.startswith(("INSERT", "UPDATE", "COMMIT"))))
        return database

    try:
        sqlite3.connect = traced
        sys.addaudithook(lambda event, _: step(event in ("os.rename", "os.remove")))
        act()
        os._exit(0)
    finally:
        os._exit(1)


class Reader:
    """Keeps its own account of the masks that it saw saved, and of those that it accepted."""

    def __init__(self, model, scans, out, seed):
        self.random, self.out, self.predict = random.Random(seed), out, partial(predict, model, scans, out)
        self.versions = {stem: [] for stem in STEMS}
        self.erased = {stem: [] for stem in STEMS}
        self.approved = {stem: [] for stem in STEMS}
        self.tables = []

    def voxel(self, stem, mask):
        """One of the right ventricle's, never the same twice, which from now on must stay erased."""
        places = [tuple(each) for each in np.argwhere(mask == 3)[::7] if tuple(each) not in self.erased[stem]]
        self.erased[stem].append(place := self.random.choice(places))
        return place

    def edit_in_the_store(self, stem):
        with connect(self.out) as store, store.writing():
            revision = Revision(store, store.entries()[STEMS.index(stem)])
            row, column, index, frame = self.voxel(stem, revision.drawn.transpose(2, 3, 1, 0))
            plane = revision.drawn[frame, index].copy()
            plane[row, column] = 0
            revision.paint(frame, index, plane)
            revision.save("reader", "edited")

    def edit_the_file(self, stem):
        mask = voxels(path := self.out / f"{stem}_seg.nii.gz")
        mask[self.voxel(stem, mask)] = 0
        rewrite(path, lambda _: mask)

    def save_a_stale_table(self, stem):
        text = self.random.choice(self.tables)
        (self.out / "measurements.csv").write_text(text.replace(",,,", ",,yes,", self.random.randrange(4)))

    def command(self, stem):
        withdraw = self.random.random() < 0.2
        accepting = partial(accept, self.out, stem, withdraw=withdraw)
        act = self.random.choice([self.predict, partial(remeasure, self.out), accepting, accepting])
        if is_killed := self.random.random() < 0.5:
            killed_after(self.random.randrange(25), act)
        else:
            act()
        if act is accepting and not withdraw:
            self.approved[stem].append(history(self.out, stem)[1][-1])
        if not is_killed:
            self.check_table()

    def check_table(self):
        self.tables.append((self.out / "measurements.csv").read_text())
        labels = labels_of(self.out)
        for stem in STEMS:
            row, present = rows_of(self.out)[f"{stem}.nii"], history(self.out, stem)[1][-1]
            assert float(row["edv_ml"]) == cavity_ml(present[..., 0])
            assert float(row["rv_edv_ml"]) == cavity_ml(present[..., 0] // 3)
            assert (row["accepted"] == "yes") == ((stem, "ED") in labels)
            if row["accepted"]:
                assert np.array_equal(self.approved[stem][-1], present)
                assert np.array_equal(labels[stem, "ED"], voxels(self.out / row["mask_file"])[..., 0])

    def check(self):
        cases = self.out / "accepted/cases.csv"
        for row in load_csv(cases) if cases.exists() else ():
            label, frame = voxels(cases.parent / row["label"]), ("ED", "ES").index(row["phase"])
            assert any(np.array_equal(label, mask[..., frame]) for mask in self.approved[row["subject"]])
        for stem in STEMS:
            masks = history(self.out, stem)[1]
            assert len(masks) >= len(self.versions[stem])
            assert all(map(np.array_equal, self.versions[stem], masks))
            self.versions[stem] = masks


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("seed", range(3))
def test_no_label_is_a_mask_that_was_not_accepted_and_no_version_is_lost(model, heart, tmp_path, seed):
    scans, out = [tmp_path / f"{stem}.nii" for stem in STEMS], tmp_path / "out"
    save_nifti(heart[0].voxels[[0, 4]], heart[0].spacing, scans[0])
    shutil.copy(*scans)
    reader = Reader(model, scans, out, seed)
    killed_after(reader.random.randrange(5, 30), reader.predict)
    reader.predict()
    reader.check_table()
    acts = [reader.edit_in_the_store, reader.edit_the_file, reader.save_a_stale_table, *[reader.command] * 4]
    for _ in range(30):
        reader.random.choice(acts)(reader.random.choice(STEMS))
        reader.check()
    assert not remeasure(out).problems
    reader.check_table()
    for stem in STEMS:
        mask = voxels(out / f"{stem}_seg.nii.gz")
        assert reader.erased[stem] and not any(mask[place] for place in reader.erased[stem])
        assert np.count_nonzero(mask != reader.versions[stem][0]) == len(reader.erased[stem])
