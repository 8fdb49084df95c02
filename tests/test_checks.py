import re
import resource
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from fedlv.data.checks import check_site
from fedlv.data.site import open_site
from layouts import subject, write_mnms
from support import fedlv, rewrite, voxels

IMAGE, LABEL = "images/phantom0003_ED.nii.gz", "labels/phantom0003_ED.nii.gz"


@pytest.fixture
def site(site):
    """Few subjects, because each check reads them all."""
    table = site / "cases.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:7]))
    return site


def scale_both(site, factors):
    for name in (IMAGE, LABEL):
        rewrite(site / name, affine=nib.load(site / name).affine @ np.diag([*factors, 1]))


FAULTS = {
    "swapped": lambda site: rewrite(site / LABEL, lambda label: np.array([0, 2, 1, 3], np.uint8)[label]),
    "empty": lambda site: rewrite(site / LABEL, np.zeros_like),
    "fractional": lambda site: rewrite(site / LABEL, lambda label: label * np.float32(0.5)),
    "no voxel has": lambda site: rewrite(site / LABEL, lambda label: label * np.uint8(100)),
    "same grid.*shape": lambda site: rewrite(site / LABEL, lambda label: label[1:]),
    "same grid.*flipped": lambda site: rewrite(site / LABEL, affine=np.diag([-1.6, 1.6, 10, 1])),
    "mirror image": lambda site: rewrite(site / LABEL, lambda label: label[::-1, ::-1]),
    "off the heart": lambda site: rewrite(site / LABEL, lambda label: np.roll(label, -14, axis=1)),
    "looks like the wall": lambda site: rewrite(site / LABEL, lambda label: (label == 2).astype(np.uint8)),
    "takes in the wall": lambda site: rewrite(
        site / LABEL, lambda label: np.isin(label, (1, 2)).astype(np.uint8)
    ),
    "not round": lambda site: rewrite(site / LABEL, lambda label: (label == 3).astype(np.uint8)),
    "only 1 of 10 slices": lambda site: rewrite(site / LABEL, lambda label: label * (np.arange(10) == 4)),
    "implausible spacing": lambda site: scale_both(site, (10, 10, 10)),
    "implausible .* ml": lambda site: scale_both(site, (0.13, 0.13, 0.25)),
    "blank": lambda site: rewrite(site / IMAGE, np.zeros_like),
    "not readable": lambda site: (site / IMAGE).write_bytes(b"not an image"),
    "no such file": lambda site: (site / IMAGE).unlink(),
    "not a label": lambda site: shutil.copy(site / IMAGE, site / LABEL),
    "same scan": lambda site: [
        rewrite(site / name.replace("0003", "0001"), change, target=site / name)
        for name, change in ((IMAGE, lambda image: image[::-1] * 2.5), (LABEL, lambda label: label[::-1]))
    ],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_planted_fault_is_the_one_problem_found(site, cause):
    FAULTS[cause](site)
    (problem,) = check_site(open_site(site))
    assert "phantom0003_ED" in problem
    assert re.search(cause, problem)


def test_rounding_in_values_and_headers_is_no_problem(site):
    clean = voxels(site / LABEL)
    rewrite(
        site / LABEL,
        lambda label: label * (1 - 7e-10),
        affine=nib.load(site / LABEL).affine + 1e-6 * np.eye(4, k=1),
    )
    opened = open_site(site)
    assert check_site(opened) == []
    assert np.array_equal(opened.reader().read(opened.scans[4]).mask, np.moveaxis(clean, 2, 0))


def test_a_site_may_say_that_it_contoured_only_some_slices(site):
    FAULTS["only 1 of 10 slices"](site)
    (site / "site.yaml").write_text("sparse_labels: true")
    assert check_site(open_site(site)) == []


def test_a_label_that_itk_saved_again_fits_an_image_with_acdcs_placeholder_affine(site):
    for name in (IMAGE, LABEL):
        image = nib.Nifti1Image(voxels(site / name), np.diag([-1.0, -1, 1, 1]))
        image.header.set_zooms((1.6, 1.6, 10))
        nib.save(image, site / name)
    sitk.WriteImage(sitk.ReadImage(site / LABEL), site / LABEL)
    assert check_site(open_site(site)) == []


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2048, 2048, 8), (2048, 2048, 8, 8), (512, 512, 32, 32)])
def test_a_scan_at_the_voxel_limit_is_checked_within_6_gb(tmp_path, shape):
    images, masks = subject(1)
    for name, small in (("image", images[0] // 8), ("label", masks[0])):
        array = np.zeros(shape, np.uint8, order="F")
        array[:348, :348, :8].T[...] = small.repeat(4, axis=1).repeat(4, axis=2)
        nib.save(nib.Nifti1Image(array, np.diag([0.75, 0.75, 12.5, 1])), tmp_path / f"{name}.nii.gz")
    rows = [f"{name},ED,image.nii.gz,label.nii.gz,0" for name in "ab"]
    (tmp_path / "cases.csv").write_text("\n".join(["subject,phase,image,label,frame", *rows]))
    cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)  # noqa: E731
    output = fedlv("check", tmp_path, preexec_fn=cap, succeeds=False)
    assert "b ED is the same scan as a ED" in output
    assert "1 problem found" in output


def test_swapped_phases_are_caught(site):
    table = site / "cases.csv"
    table.write_text(table.read_text().replace("1,ED", "1,systole").replace("1,ES", "1,diastole"))
    (problem,) = check_site(open_site(site))
    assert "phantom0001 is fuller at ES" in problem


def test_a_name_cannot_stand_for_a_value_in_a_nifti_mask(site):
    (site / "site.yaml").write_text("labels: {lv: one}")
    (problem,) = check_site(open_site(site))
    assert "Give a whole number" in problem


def test_naming_the_wall_as_the_only_label_is_caught(site):
    (site / "site.yaml").write_text("labels: {lv: 2}")
    assert all("suggest lv 1" in problem for problem in check_site(open_site(site)) or [""])


@pytest.mark.parametrize(("frames", "cause"), [(",2,1", "empty in frame 2"), (",4,1", "frames are 0 to 3")])
def test_an_index_on_an_unlabelled_frame_is_an_error(tmp_path, frames, cause):
    (table,) = write_mnms(tmp_path).glob("*.csv")
    table.write_text(table.read_text().replace(",3,1", frames, 1))
    (problem,) = check_site(open_site(tmp_path))
    assert cause in problem


def test_the_command_lists_every_problem_and_draws_the_rest(site, tmp_path):
    FAULTS["not readable"](site)
    rewrite(site / "labels/phantom0002_ES.nii.gz", np.zeros_like)
    before = sorted(site.rglob("*"))
    output = fedlv("check", site, "--out", tmp_path / "overlays", succeeds=False)
    assert all(text in output for text in ("phantom0003_ED", "phantom0002_ES", "2 problems"))
    assert len(list((tmp_path / "overlays").glob("*.png"))) == 5
    assert sorted(site.rglob("*")) == before


@pytest.mark.parametrize(("arguments", "absent"), [(["check", "."], "torch"), (["--help"], "numpy")])
def test_light_commands_stay_light(site, arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "fedlv", *arguments]
    done = subprocess.run(command, cwd=site, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert absent not in imported
