"""What a label's values mean, and what is unlabelled."""

import json

import numpy as np
import pytest

from fedlv.anatomy import STRUCTURES, Structure
from fedlv.data.checks import inspect_site
from fedlv.data.labels.legend import meaning_of
from fedlv.data.labels.marking import labelled_slices
from fedlv.data.site import open_site
from layouts import subject, write_acdc, write_nnunet
from support import rewrite


def first_scan(folder):
    site = open_site(folder)
    return site.reader().read(site.scans[0])


def coverage(sparse=False, **drawn):
    """Each structure is given as a string with a mark for each slice, and so is the answer."""
    columns = [[STRUCTURES[name].value * (mark == "x") for mark in marks] for name, marks in drawn.items()]
    labelled = labelled_slices(np.array(columns).T[:, None], sparse=sparse)
    return {name: "".join("x" if known else "?" for known in slices) for name, slices in labelled.items()}


def test_only_slices_beyond_a_structure_teach_its_absence():
    assert coverage(lv=".xx.xxx.", myocardium="..x..x..", rv="..x.xx..") == {
        "lv": "xxx?xxxx",
        "myocardium": "x?x??x?x",
        "rv": "xxx?xxxx",
    }
    assert coverage(lv=".xxxx.", myocardium="......", rv="..x...") == {"lv": "xxxxxx", "rv": "??x???"}
    assert coverage(lv=".xx.", sparse=True) == {"lv": "?xx?"}


@pytest.mark.parametrize(
    ("labels", "structures"),
    [
        ("{lv: 3, myocardium: 2}", ["lv", "myocardium", "rv"]),
        ("{lv: 3, myocardium: 2, rv: null}", ["lv", "myocardium"]),
        ("{lv: 3}", ["lv"]),
        ("{LV: 3, RV: 1}", ["lv", "rv"]),
    ],
)
def test_site_yaml_keeps_the_layouts_rv_only_if_it_agrees_with_the_layout(tmp_path, labels, structures):
    (write_acdc(tmp_path, [1]) / "site.yaml").write_text(f"labels: {labels}")
    scan, mask = first_scan(tmp_path), subject(1)[1][0]
    assert list(scan.labelled) == structures
    assert np.array_equal(scan.mask, mask * np.isin(mask, [STRUCTURES[name].value for name in structures]))
    assert len(inspect_site(open_site(tmp_path)).notes) == (len(structures) < 3)


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        ("lv", ["LV blood", "LV_Endo contour", "saendocardialContour", "Papillary muscles"]),
        ("myocardium", ["LV wall", "Myocardium of left ventricle", "myo (ED)"]),
        ("epicardium", ["LVEpi", "saepicardialOpenContour"]),
        ("rv", ["RV lumen", "sarvendocardialContour"]),
        (None, ["RV wall", "left atrium", "scar"]),
    ],
)
def test_the_usual_names(meaning, names):
    assert [meaning_of(name) for name in names] == [meaning] * len(names)


def test_a_structure_added_to_the_table_is_read(tmp_path, monkeypatch):
    added = Structure(
        name="la", title="", value=4, colour="", code=("", ""), spellings="atrium", clean_up="none"
    )
    monkeypatch.setitem(STRUCTURES._entries, "la", added)
    description = write_nnunet(tmp_path, [1]) / "dataset.json"
    description.write_text(description.read_text().replace("RV", "Atrium"))
    assert np.array_equal(first_scan(tmp_path).mask == 4, subject(1)[1][0] == 3)
    (tmp_path / "site.yaml").write_text("labels: {lv: 2, la: 1}")
    assert np.array_equal(first_scan(tmp_path).mask == 4, subject(1)[1][0] == 2)


@pytest.mark.parametrize("own", ["", "labels: {lv: 2}"])
def test_nnunets_ignore_label_is_not_background(tmp_path, own):
    write_nnunet(tmp_path, [1], labels={"MLV": 1, "LVC": 2, "RV": 3, "ignore": 4})
    (tmp_path / "site.yaml").write_text(own)
    for path in tmp_path.glob("labelsTr/*"):
        rewrite(path, lambda label: np.where(np.arange(label.shape[2]) == 3, label, 4).astype(np.uint8))
    assert first_scan(tmp_path).ignored.all(axis=(1, 2)).tolist() == [index != 3 for index in range(8)]
    assert inspect_site(open_site(tmp_path)).problems == []


@pytest.mark.parametrize(
    "regions",
    [
        {"whole heart": [1, 2, 3], "left ventricle": [1, 2], "cavity": [2], "RV": 3},
        {"epicardium": [1, 2], "endocardium": 2, "right_ventricle": [3]},
        {"LV": [1, 2], "myocardium": 1, "RV": 3},
    ],
)
def test_nnunets_regions_are_resolved(tmp_path, regions):
    (write_nnunet(tmp_path, [1]) / "dataset.json").write_text(
        json.dumps({"labels": {"background": 0} | regions})
    )
    assert np.array_equal(first_scan(tmp_path).mask, subject(1)[1][0])


@pytest.mark.parametrize("value", [0, 2, 9])
def test_papillary_muscles_count_as_cavity(tmp_path, value):
    def with_a_muscle(label):
        label[tuple(np.argwhere(label == 3).mean(axis=0).astype(int))] = value
        return label

    rewrite(open_site(write_acdc(tmp_path, [1])).scans[0].label, with_a_muscle)
    assert np.array_equal(first_scan(tmp_path).mask, subject(1)[1][0])
    assert inspect_site(open_site(tmp_path)).problems == []
