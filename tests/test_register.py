"""A site's studies must not, between them, give away a patient or test on one who was trained on."""

import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlv.data.scan import Scan
from fedlv.data.site import open_site
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from fedlv.hospital.enrolment import enrol, with_store
from fedlv.hospital.register import Register
from fedlv.hospital.state import SiteState
from fedlv.hospital.subjects import isolates
from fedlv.protocol.reports import SiteError
from fedlv.settings import Settings
from layouts import write_acdc
from support import release_environment, rewrite

EVERYTHING = {"all", "train", "validation", "test"}


def cohort(hearts):
    return dict.fromkeys(hearts, "")


@pytest.mark.parametrize(
    ("hearts", "earlier", "risky"),
    [
        ("abcde", [], False),
        ("abcde", ["abcde", "abcdef"], False),
        ("abcdefg", ["abcde"], True),
        ("abcdefgh", ["abcde"], False),
        ("abcdx", ["abcde"], True),
        ("abcxy", ["abcde"], False),
        # It differs from each by enough, but the first and the last less the other two leave z.
        ("abcdefghijkz", ["abcde", "abcdefgh", "abcdeijk"], True),
    ],
)
def test_no_sum_or_difference_of_means_leaves_fewer_than_three(hearts, earlier, risky):
    assert isolates(cohort(hearts), list(map(cohort, earlier)), floor=3) == risky


@given(st.integers(1, 40), st.integers(0, 40), st.integers(0, 99))
def test_added_subjects_move_nobody_and_restore_the_shares(old, added, seed):
    scans = [Scan(f"s{number}", "ED", Path(), Path()) for number in range(old + added)]
    first = split_subjects(scans[:old], seed)
    later = split_subjects(scans, seed, {name: subset for subset in first for name in first[subset]})
    for subset, names in split_subjects(scans, seed).items():
        assert set(first[subset]) <= set(later[subset])
        assert abs(len(later[subset]) - len(names)) <= 1


def test_a_split_column_cannot_move_a_subject():
    with pytest.raises(UserError, match="an earlier study had them in train"):
        split_subjects([Scan("a", "ED", Path(), Path(), split="test")], 0, {"a": "train"})


@pytest.fixture
def data(tmp_path):
    return write_acdc(tmp_path / "data", range(1, 13))


def join(data, study, histogram=(0.5, 0.5), **settings):
    """A study's splits, and what it withholds."""
    state = SiteState(data.parent / "state" / study)
    site = with_store(open_site(data), state)
    register = Register(state.root.parent, site)
    splits = enrol(site, state, Settings(**settings), checked=True, register=register)
    return splits, register.clear(state, splits, histogram)


def test_means_wait_until_enough_has_changed(data):
    first, withheld = join(data, "first", histogram=(0.1, 0.9), split_seed=7)
    assert first == split_subjects(open_site(data).rows, 7)
    assert not withheld.subsets
    shutil.rmtree(data.parent / "state/first")
    write_acdc(data, [13])
    with pytest.raises(SiteError, match="split_seed 7"):
        join(data, "first", split_seed=0)
    _, withheld = join(data, "first", split_seed=7)
    assert (withheld.subsets, withheld.histogram) == (EVERYTHING, [0.1, 0.9])
    last, withheld = join(write_acdc(data, range(14, 25)), "last", split_seed=7)
    assert not withheld.subsets
    assert all(set(first[subset]) < set(last[subset]) for subset in first)


def test_a_renamed_subject_is_the_same_heart_and_a_corrected_one_is_a_change(data):
    first, _ = join(data, "first")
    names = {path.name: f"x{99 - number}" for number, path in enumerate(sorted(data.iterdir()))}
    for old, new in names.items():
        (data / old).rename(data / new)
    renamed, withheld = join(data, "renamed")
    assert renamed == {subset: sorted(names[name] for name in first[subset]) for subset in first}
    assert not withheld.subsets
    rewrite(open_site(data).rows[0].label, lambda label: np.roll(label, 1, axis=0))
    assert join(data, "corrected")[1].subsets == EVERYTHING


def test_a_lost_register_is_made_again_without_counting_withheld_means_as_sent(data):
    for study, histogram, added in (("first", [0.1, 0.9], []), ("second", [0.2, 0.8], [13])):
        join(write_acdc(data, added), study, histogram)
        (data.parent / "state" / study / "histograms.json").write_text(f'{{"before": {histogram}}}')
    shutil.rmtree(data.parent / "state/.subjects")
    _, withheld = join(data, "third")
    assert (withheld.subsets, withheld.histogram) == (EVERYTHING, [0.1, 0.9])


def test_the_releases_studies_count(data):
    script = """
import sys
from pathlib import Path
from fedlv.data.site import open_site
from fedlv.hospital.state import SiteState, enrol
from fedlv.settings import Settings
state = SiteState(Path(sys.argv[1]).parent / "state/old")
enrol(open_site(Path(sys.argv[1])), state, Settings(split_seed=3), checked=True)
state.histograms.write_text('{"before": [0.2, 0.8]}')
"""
    subprocess.run([sys.executable, "-c", script, data], env=release_environment(), check=True)
    old = split_subjects(open_site(data).rows, 3)
    with pytest.raises(SiteError, match="split_seed 3"):
        join(data, "new")
    splits, withheld = join(write_acdc(data, [13]), "new", split_seed=3)
    assert all(set(old[subset]) <= set(splits[subset]) for subset in old)
    assert (withheld.subsets, withheld.histogram) == (EVERYTHING, [0.2, 0.8])
    shutil.rmtree(data / "patient013")
    assert not join(data, "same", split_seed=3)[1].subsets


def test_a_corrected_voxel_size_is_a_change(data):
    first, _ = join(data, "first")
    for path in (data / first["train"][0]).glob("*.nii.gz"):
        rewrite(path, affine=nib.load(path).affine @ np.diag([1.2, 1.2, 1, 1]))
    assert "train" in join(data, "second")[1].subsets
