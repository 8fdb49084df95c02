import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlv.data.checks import check_site
from fedlv.data.scan import Scan
from fedlv.data.site import open_site, site_folders
from fedlv.data.splits import split_subjects
from fedlv.errors import UserError
from layouts import subject, write_acdc, write_mnms, write_mnms2, write_nnunet, write_nnunet_as_nrrd
from support import code_blocks


@pytest.mark.parametrize("write", [write_acdc, write_mnms, write_mnms2, write_nnunet, write_nnunet_as_nrrd])
def test_each_layout_gives_the_same_scans(tmp_path, write):
    site = open_site(write(tmp_path))
    assert check_site(site) == []
    assert [scan.phase for scan in site.scans] == ["ED", "ES"] * 2
    assert len(site.subjects) == 2
    for index, scan in enumerate(site.reader().each(site.scans)):
        images, masks = subject(1 + index // 2)
        assert np.array_equal(scan.voxels, images[index % 2])
        assert np.array_equal(scan.mask, masks[index % 2])


@pytest.mark.slow
def test_the_documented_commands_rebuild_the_papers_six_centres(tmp_path):
    folders = ("Training/Labeled", "Validation", "Testing")
    entries = [(10 * centre + index, centre, folders[index]) for centre in range(1, 6) for index in range(3)]
    mnms = write_mnms(tmp_path / "M&Ms download", [*entries, (99, 4, "Training/Unlabeled")])
    acdc = write_acdc(tmp_path / "ACDC" / "training", (1, 2, 3))
    script = code_blocks("compare.md", "sh")[-1]
    env = {"MNMS": str(mnms), "ACDC": str(acdc), "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=env, check=True)
    sites = {name: open_site(path) for name, path in site_folders(tmp_path / "centres").items()}
    assert [len(site.subjects) for site in sites.values()] == [3] * 6
    assert sites["mnms-4"].subjects == ["A00040", "A00041", "A00042"]
    assert [name for name, site in sites.items() if site.unlabelled] == ["mnms-4"]


def test_centre_chooses_among_mnms_subjects_and_unlabelled_ones_are_counted(tmp_path):
    write_mnms(tmp_path, [(1, 1, "Testing"), (2, 2, "Testing"), (3, 2, "Training/Unlabeled")])
    (tmp_path / "site.yaml").write_text("centre: 2")
    site = open_site(tmp_path)
    assert (site.subjects, site.unlabelled) == (["A00002"], 1)


def test_max_subjects_takes_the_first_by_name(tmp_path):
    (write_acdc(tmp_path, (3, 1, 2)) / "site.yaml").write_text("max_subjects: 2")
    assert open_site(tmp_path).subjects == ["patient001", "patient002"]


def test_vendor_chooses_among_mnms2s_subjects(tmp_path):
    (write_mnms2(tmp_path, (1, 2, 3)) / "site.yaml").write_text("vendor: GE")
    assert open_site(tmp_path).subjects == ["001", "003"]


@pytest.mark.parametrize(
    ("cases", "name", "phases"),
    [
        ("P1-ED P1-ES", "P1", "ED ES"),
        ("P1.ed P1.es", "P1", "ED ES"),
        ("P1ED P1ES", "P1", "ED ES"),
        ("ED_P1 ES_P1", "P1", "ED ES"),
        ("P1_ED_sax P1_ES_sax", "P1_sax", "ED ES"),
        ("P1_dia P1-sys", "P1", "ED ES"),
        ("P1_end-diastole P1_EndSystolic", "P1", "ED ES"),
        ("P1-frame01 P1_frame_12", "P1", "frame01 frame12"),
        ("P1_EDV P1_ESV", "P1", "ED ES"),
        ("CMR_FR_001", "CMR_FR_001", "single"),
        ("trial_phase2_001", "trial_phase2_001", "single"),
        ("ALFRED", "ALFRED", "single"),
    ],
)
def test_nnunet_cases_name_their_phase_in_the_usual_ways(tmp_path, cases, name, phases):
    write_nnunet(tmp_path, ())
    for folder, ending in (("imagesTr", "_0000.nii.gz"), ("labelsTr", ".nii.gz")):
        (tmp_path / folder).mkdir()
        for case in cases.split():
            (tmp_path / folder / f"{case}{ending}").touch()
    assert [(row.subject, row.phase) for row in open_site(tmp_path).rows] == [
        (name, each) for each in phases.split()
    ]


def test_nnunet_label_names_are_never_guessed(tmp_path):
    description = write_nnunet(tmp_path) / "dataset.json"
    description.write_text(
        json.dumps({"Labels": {"0": "background", "1": "Myocardium", "2": "left_ventricle"}})
    )
    assert open_site(tmp_path).labels == {"lv": (2,), "myocardium": (1,)}
    description.write_text(json.dumps({"labels": {"background": 0, "muscle": 1, "LV": 2}}))
    with pytest.raises(UserError, match="cannot tell"):
        open_site(tmp_path)


@pytest.mark.parametrize("name", ["my site", "server", "a,b", "simulate_job", "pool_stats"])
def test_a_folder_name_that_nvflare_cannot_take_is_refused(tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(UserError, match="Rename"):
        site_folders(tmp_path)


def scans_of(count, split=lambda number: None):
    return [
        Scan(f"s{n}", phase, Path(), Path(), split=split(n)) for n in range(count) for phase in ("ED", "ES")
    ]


@given(st.integers(1, 200), st.integers(0, 2**32 - 1))
def test_splits_are_half_and_quarters_of_whole_subjects(count, seed):
    splits = split_subjects(scans_of(count), seed)
    assert sorted(name for part in splits.values() for name in part) == sorted(f"s{n}" for n in range(count))
    for subset, share in (("train", 0.5), ("validation", 0.25), ("test", 0.25)):
        assert abs(len(splits[subset]) - share * count) < 1
    assert splits == split_subjects(scans_of(count)[::-1], seed)


def test_the_seed_chooses_the_split_unless_a_column_does():
    assert split_subjects(scans_of(20), 0) != split_subjects(scans_of(20), 1)
    given_splits = split_subjects(scans_of(3, lambda number: ("test", "train", "train")[number]), 0)
    assert given_splits == {"train": ["s1", "s2"], "validation": [], "test": ["s0"]}
    with pytest.raises(UserError, match="s1"):
        split_subjects(scans_of(2, lambda number: None if number else "train"), 0)
