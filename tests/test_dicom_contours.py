"""What other programs, readers and anonymisers do to contours, none of which may change the label."""

import copy
import shutil
import subprocess

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.uid import generate_uid
from skimage.measure import find_contours

import labelled_dicom as write
from dicom_changes import as_series, spoilt
from dicom_exports import changed, classic, dataset, enhanced, export, series_for_each_slice
from fedlv.anatomy import STRUCTURES
from fedlv.data.checks import check_site
from fedlv.data.images import read_image
from fedlv.data.images.image import volume_ml
from fedlv.data.labels.reading import read_pair
from fedlv.data.phantoms import Scanner, beating_heart, save_nifti
from fedlv.data.site import open_site
from fedlv.prediction.outputs import seg_series, write_seg
from test_dicom_cohort import zipped
from test_dicom_labels import (
    ED,
    ES,
    MASKS,
    VOLUME,
    assert_reads_both_phases,
    files,  # noqa: F401
    outer_outlines,
    patient,  # noqa: F401
    problem,
    read,
    regions,
    table,
)

# ruff: noqa: F811  (the fixtures above)
pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


def label_of(patient, file):
    file.save_as(patient / "contours")
    _, labels = read_pair(patient, [patient / "contours"], {}, {})
    return labels.frames[ED], " ".join(labels.notes)


def test_outlines_through_the_outermost_pixels_keep_those_pixels(patient, files, monkeypatch):
    monkeypatch.setattr(
        write, "outlines", lambda plane: [each.round() for each in find_contours(plane, 0.9, "high")]
    )
    assert np.array_equal(label_of(patient, write.rtstruct(files[ED], regions(ED)))[0], MASKS[ED])


@pytest.mark.parametrize("kind", ["OPEN_PLANAR", "OPEN_NONPLANAR", "POINT", "again", "reversed", "shifted"])
def test_only_a_nested_contour_takes_anything_away(patient, files, kind):
    file = write.rtstruct(files[ED], regions(ED))
    expected, ring = MASKS[ED].copy(), file.ROIContourSequence[1].ContourSequence
    cavity = file.ROIContourSequence[0].ContourSequence
    if kind == "shifted":
        moved = np.roll(MASKS[ED] == 1, 2, axis=1)
        cavity.extend(write.rtstruct(files[ED], {"LV": moved}).ROIContourSequence[0].ContourSequence)
        expected[moved] = 1
    for contours in (cavity, ring) if kind != "shifted" else ():
        for contour in copy.deepcopy(list(contours)):
            points = np.reshape(contour.ContourData, (-1, 3))
            if kind.isupper():
                contour.ContourGeometricType, points = kind, points[: len(points) // 2]
            contour.ContourData = points[:: -1 if kind == "reversed" else 1].ravel().tolist()
            contours.append(contour)
    label, notes = label_of(patient, file)
    assert np.array_equal(label, expected) and ("open contours" in notes) == kind.startswith("OPEN")


def test_a_contour_drawn_again_a_little_smaller_erases_nothing(patient, files):
    cavity = MASKS[ED] == 1
    file = write.rtstruct(files[ED], {"LV": cavity, "again": cavity & np.roll(cavity, 1, axis=1)})
    file.ROIContourSequence[0].ContourSequence.extend(file.ROIContourSequence.pop().ContourSequence)
    assert np.array_equal(label_of(patient, file)[0], cavity)


def test_a_slice_with_only_an_open_contour_teaches_no_background(patient, files):
    file = write.rtstruct(files[ED], {"LV": MASKS[ED] == 1})
    file.ROIContourSequence[0].ContourSequence[0].ContourGeometricType = "OPEN_PLANAR"
    file.save_as(patient / "contours")
    (scan,), notes = read(patient)
    assert not scan.labelled["lv"][0] and scan.labelled["lv"][1] and "only an open contour" in notes


def test_contours_that_say_so_cancel_where_they_overlap(patient, files):
    cavity, moved = MASKS[ED] == 1, np.roll(MASKS[ED] == 1, 2, axis=1)
    file = write.rtstruct(files[ED], {"LV": cavity, "other": moved})
    contours = file.ROIContourSequence[0].ContourSequence
    contours.extend(file.ROIContourSequence.pop().ContourSequence)
    changed(contours, ContourGeometricType="CLOSEDPLANAR_XOR")
    assert np.array_equal(label_of(patient, file)[0], cavity ^ moved)


def listing(file, images):
    """The file as if its contours named no image, and it listed these."""
    for roi in file.ROIContourSequence:
        for contour in roi.ContourSequence:
            del contour.ContourImageSequence
    series = dataset(
        ContourImageSequence=[dataset(ReferencedSOPInstanceUID=each.SOPInstanceUID) for each in images]
    )
    study = dataset(RTReferencedSeriesSequence=[series])
    file.ReferencedFrameOfReferenceSequence = [dataset(RTReferencedStudySequence=[study])]
    return file


def test_files_that_list_some_all_or_none_of_the_cines_images(patient, files):
    def save(change):
        for frame in (ES, ED):
            change(write.rtstruct(files[frame], regions(frame)), frame).save_as(patient / f"contours{frame}")

    save(lambda file, frame: listing(file, files[frame][5:]))
    assert assert_reads_both_phases(patient) == ""
    save(lambda file, frame: listing(file, [image for images in files for image in images]))
    assert "name no one frame" in problem(patient) and "'frame'" in problem(patient)
    save(lambda file, frame: write.anonymised(file))
    assert "name no image of the cine" in problem(patient)


def workspace(files, frames=(ES, ED)):
    keys = ("saendocardialContour", "saepicardialContour", "sarvendocardialContour")
    return write.cvi42(
        (
            image.SOPInstanceUID,
            {key: each[index] for key, each in zip(keys, outer_outlines(frame).values(), strict=True)},
        )
        for frame in frames
        for index, image in enumerate(files[frame])
    )


def retaken(patient, files, index):
    """Save a later take of one slice, and return its images by frame."""
    later = spoilt(as_series([images[index] for images in files], 9))
    write.save([later], patient / "later")
    return later


@pytest.mark.parametrize("kind", ["cvi42", "SEG"])
def test_the_take_that_was_contoured_is_the_one_read(patient, files, kind):
    retaken(patient, files, 0)
    if kind == "cvi42":
        (patient / "study.cvi42wsx").write_text(workspace(files))
    for frame in (ES, ED) if kind == "SEG" else ():
        write.seg(files[frame], MASKS[frame]).save_as(patient / f"seg{frame}")
    assert "series 5 was measured in place of series 9" in assert_reads_both_phases(patient)
    (beat,) = (site := open_site(patient.parent)).reader().beats(site.scans)
    assert np.array_equal(beat.volume.voxels, VOLUME.voxels) and [at for at, _ in beat.scans] == [ED, ES]


def test_a_contour_on_a_take_that_is_not_read_teaches_no_background(patient, files):
    files[ED][0] = retaken(patient, files, 0)[ED]
    (patient / "study.cvi42wsx").write_text(workspace(files))
    site = open_site(patient.parent)
    ed, es = site.reader().each(site.scans)
    assert ed.ignored is None and es.ignored[0].all() and not es.ignored[1:].any()
    shutil.rmtree(patient / "later")
    (ed, _), notes = read(patient)
    assert MASKS[ED][0].any() and not ed.labelled["lv"][0] and "not in the export" in notes


def test_numbered_papillary_muscles_join_the_cavity(patient, files):
    cavity = MASKS[ED] == 1
    muscle = cavity & ~np.roll(cavity, 3, axis=1)
    contours = {"saendocardialContour": cavity & ~muscle, "sapapilMuscContour0001": muscle}
    states = [
        (image.SOPInstanceUID, {key: each[index] for key, each in contours.items()})
        for index, image in enumerate(files[ED])
    ]
    (patient / "study.cvi42wsx").write_text(write.cvi42(states))
    (scan,), notes = read(patient)
    assert np.array_equal(scan.mask, cavity) and not notes


def test_workspaces_that_cannot_be_read_say_why(patient):
    (file,) = enhanced(VOLUME)
    export([file], patient)
    text = write.cvi42([(file.SOPInstanceUID, {"saendocardialContour": MASKS[ED][3] == 1})])
    (patient / "study.cvi42wsx").write_text(text)
    assert "enhanced multi-frame" in problem(patient)
    (patient / "study.cvi42wsx").write_text('<!DOCTYPE w [<!ENTITY e "x">]>' + text, encoding="utf-16")
    assert "XML entities" in problem(patient)
    (patient / "study.cvi42wsx").rename(patient / "study.cvi42ws")
    assert "study.cvi42ws: cvi42's binary workspace" in problem(patient)


@pytest.mark.parametrize("slices", [1, 4])
def test_a_stray_contour_on_a_third_frame_is_no_phase(patient, files, slices):
    stray = MASKS[0] * (np.arange(len(MASKS[0])) < slices)[:, None, None]
    for frame, mask in ((ES, MASKS[ES]), (ED, MASKS[ED]), (0, stray)):
        write.seg(files[frame], mask).save_as(patient / f"seg{frame}")
    assert "a stray contour or a few slices are left out: 0" in assert_reads_both_phases(patient)


def test_the_right_ventricles_own_frames_are_scans_of_it_alone(patient, files):
    drawn = {ED: MASKS[ED], ES: MASKS[ES] * (MASKS[ES] < 3), 0: MASKS[0] * (MASKS[0] == 3)}
    for frame, mask in drawn.items():
        write.seg(files[frame], mask).save_as(patient / f"seg{frame}")
    scans, notes = read(patient)
    assert [(each.scan.phase, each.scan.frame, list(each.labelled)) for each in scans] == [
        ("ED", ED, ["lv", "myocardium", "rv"]),
        ("ES", ES, ["lv", "myocardium"]),
        ("RV_ES", 0, ["rv"]),
    ]
    assert np.array_equal(scans[2].mask, drawn[0]) and not notes


def study(folder, seed, **headers):
    """A contoured study of a heart of its own."""
    volume, masks = beating_heart(Scanner(spacing=(12.5, 3, 3)), [72, seed], np.array([0.2, 0.4, 1]))
    made = write.cine(volume)
    changed([file for images in made for file in images], StudyInstanceUID=generate_uid(), **headers)
    for frame in (ES, ED):
        write.seg(made[frame], masks[frame]).save_as(write.save(made, folder) / f"seg{frame}")
    return folder


def phases(site):
    return [(scan.subject, scan.phase) for scan in open_site(site).scans]


@pytest.mark.parametrize("folders", [("a", "b"), ("p/a", "p/b")])
def test_a_patients_visits_are_one_subject_and_a_zip_is_a_folder(tmp_path, folders):
    study(tmp_path / folders[0], 1, PatientID="7")
    zipped(study(tmp_path / folders[1], 2, PatientID="7", StudyDate="20210101"))
    assert phases(tmp_path) == [
        ("7", f"{phase} {year}-01-01") for year in (2020, 2021) for phase in ("ED", "ES")
    ]
    assert check_site(open_site(tmp_path)) == []


def test_a_batch_of_anonymised_studies_is_divided_by_its_folders_at_any_depth(tmp_path):
    for seed, folder in enumerate(("cd/P1/a", "cd/P1/b", "cd/P2")):
        study(tmp_path / folder, seed, PatientID="", PatientName="")
    for path in tmp_path.glob("cd/P2/seg*"):
        path.unlink()
    (tmp_path / "cd/P1/a/corrected.cvi42ws").touch()
    site = open_site(tmp_path)
    assert (site.subjects, site.unlabelled) == (["cd/P1/a", "cd/P1/b"], 1)
    assert "corrected.cvi42ws: cvi42's binary" in site.reader().read_row(site.rows[0])[0].notes[0]


def test_scans_with_no_label_are_counted_and_a_site_with_none_is_told_the_way(patient, files):
    assert "for any of its 1 scans" in problem(patient) and "fedlv review" in problem(patient)
    study(patient.parent / "p2", 1)
    assert "left out for having no label: p1." in read(patient)[1]
    (patient.parent / "p3.7z").touch()
    assert "p3.7z: an archive of a kind" in problem(patient)
    table(patient, "p1,p1,", "p2,p2,p2")
    assert "having no label: p1." in read(patient)[1] and open_site(patient.parent).unlabelled == 1
    table(patient, "p1,p1", "p2,p2", header="subject,image")
    assert "for any of its 2 scans" in problem(patient)


def test_a_site_of_image_files_with_no_labels_has_one_problem(tmp_path):
    for name in ("a", "b"):
        save_nifti(VOLUME.voxels[0], VOLUME.spacing, tmp_path / f"{name}/{name}_frame01.nii.gz")
        (tmp_path / name / "Info.cfg").write_text("ED: 1\nES: 2")
    (found,) = check_site(open_site(tmp_path))
    assert "for any of its 2 scans" in found and "fedlv predict" in found


@pytest.mark.parametrize("layout", [classic, series_for_each_slice, enhanced])
def test_dcmqi_reads_our_segs_back_to_our_volumes(tmp_path, layout):
    program = shutil.which("segimage2itkimage") or pytest.skip("dcmqi is not installed")
    cine, volumes = read_image(export(layout(VOLUME), tmp_path / "cine")), np.zeros(3)
    for name, sources in seg_series(cine, ED).items():
        (out := tmp_path / f"read{name}").mkdir()
        write_seg(cine, sources, MASKS[ED], list(STRUCTURES.values()), "ED", out / "seg.dcm")
        subprocess.run([program, "--inputDICOM", out / "seg.dcm", "--outputDirectory", out], check=True)
        for mask in map(sitk.ReadImage, out.glob("*.nrrd")):
            volumes += [
                volume_ml(sitk.GetArrayViewFromImage(mask) == value, mask.GetSpacing()) for value in (1, 2, 3)
            ]
    assert volumes == pytest.approx(
        [volume_ml(MASKS[ED] == value, VOLUME.spacing) for value in (1, 2, 3)], rel=0.01
    )
