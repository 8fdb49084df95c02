"""A site's subjects are split by its own shares, and a small site still gets a split that passes."""

import pytest

from fedlv.data.checks import check_site
from fedlv.data.site import open_site
from fedlv.errors import UserError


def site_of(folder, count, shares="", column=""):
    (folder / "x.nii").touch()
    rows = "".join(f"{number},x.nii,x.nii,{column}\n" for number in range(count))
    (folder / "cases.csv").write_text(f"subject,image,label,split\n{rows}")
    (folder / "site.yaml").write_text(shares and f"split: {{{shares}}}")
    return open_site(folder)


@pytest.mark.parametrize(
    ("count", "shares", "sizes"),
    [
        (3, "", [2, 0, 1]),
        (6, "", [3, 1, 2]),
        (7, "", [5, 1, 1]),
        (8, "", [5, 1, 2]),
        (13, "", [7, 3, 3]),
        (20, "train: 70, validation: 15, test: 15", [14, 3, 3]),
        (20, "Train: 70 %, validation: 10%, test: 20", [14, 2, 4]),
        (30, "train: 0.7, validation: 0.1, test: 0.2", [21, 3, 6]),
        (9, "train: 95, validation: 1, test: 4", [7, 1, 1]),
        (10, "train: 80, validation: 20, test: 0", [8, 2, 0]),
    ],
)
def test_the_subsets_have_their_shares(tmp_path, count, shares, sizes):
    assert list(map(len, site_of(tmp_path, count, shares).split(0).values())) == sizes


def test_a_subject_keeps_its_subset_under_other_shares(tmp_path):
    first = site_of(tmp_path, 12).split(0)
    kept = {subject: subset for subset in first for subject in first[subset]}
    later = site_of(tmp_path, 20, "train: 70, validation: 15, test: 15").split(0, kept)
    assert len(later["train"]) == 14 and (later["validation"], later["test"]) == (
        first["validation"],
        first["test"],
    )


def test_shares_that_are_unclear_are_refused(tmp_path):
    for shares, cause in (
        ("train: 70, validation: 20, test: 20", "add up to 110"),
        ("train: 70", "required"),
    ):
        with pytest.raises(UserError, match=cause):
            site_of(tmp_path, 9, shares)
    site = site_of(tmp_path, 1, "train: 70, validation: 15, test: 15", "train")
    assert "give the split. Keep one" in check_site(site)[0]
