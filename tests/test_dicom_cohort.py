"""A folder, archive or table is divided into its studies, and those into subjects, by one rule."""

import shutil
import tarfile
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydicom.fileset import FileSet
from pydicom.uid import generate_uid

from dicom_changes import ADDITIONS, ALTERATIONS, ANONYMISERS, as_series, set_pixels, spoilt
from dicom_exports import SHORT_AXIS, changed, classic, export, rounded
from fedlv.data.folder import content_digest
from fedlv.data.identity import Identity, name_subjects
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.data.phantoms import save_nifti
from fedlv.errors import UserError
from fedlv.prediction.cohort import list_studies
from test_dicom_assembly import CINE, SLICES, assert_same_heart, beating_cone, cine_files, flags

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")
TINY = Volume(np.random.default_rng(0).integers(0, 900, (2, 3, 8, 8), np.int16), (10, 2, 2))
OTHER = Volume(TINY.voxels + 1, TINY.spacing)


def found(path, tmp_path):
    studies = {}
    for study, error in list_studies([path], tmp_path / "index.json", print):
        if error:
            raise error
        studies[study.name] = study
    return studies


def zipped(folder):
    shutil.make_archive(folder, "zip", folder.parent, folder.name)
    shutil.rmtree(folder)
    return folder.with_suffix(".zip")


def shifted(files, along=0.0, across=0.0):
    for file in files:
        step = along * np.cross(*SHORT_AXIS) + across * SHORT_AXIS[0]
        file.ImagePositionPatient = rounded(file.ImagePositionPatient + step)
    return files


def test_ed_and_es_files_are_paired_and_labels_are_passed_over(tmp_path, capsys):
    names = "a/p1_frame01 a/p1_frame12 a/p1_frame01_gt b/ED b/ES c/cine d/cine P2-es P2-ed P3_ED labels/P3_ED"
    for name in [*names.split(), "P 4_ED", "P\xa04_ES"]:
        save_nifti(TINY.voxels[0], TINY.spacing, tmp_path / f"in/{name}.nii.gz")
    studies = found(tmp_path / "in", tmp_path)
    pairs, scans = ("p1", "b", "P2", "P 4"), ("c/cine.nii.gz", "d/cine.nii.gz", "P3_ED.nii.gz")
    kinds = {name: study.kind for name, study in studies.items()}
    assert kinds == dict.fromkeys(pairs, "pair") | dict.fromkeys(scans, "scan")
    assert (studies["P2"].read().is_ed_and_es, studies["p1"].read().is_ed_and_es) == (True, False)
    assert "passed over 2 files" in capsys.readouterr().out


def test_a_table_pairs_its_rows_and_gives_height_and_weight(tmp_path):
    save_nifti(TINY.voxels[0], TINY.spacing, tmp_path / "x.nii")
    save_nifti(TINY.voxels[1, :2], TINY.spacing, tmp_path / "y.nii")
    rows = "Subject;Phase;Image;Height;Weight\nA 1;systole;Y.nii;180;80,5\na\xa01\u200b;ED;x.nii;1.8;\n"
    (tmp_path / "list.csv").write_text(rows + "B;ED;x.nii;;\nB;ES;x.nii;;\n")
    pair, single = found(tmp_path / "list.csv", tmp_path).values()
    assert (pair.height_m, pair.weight_kg, single.name, single.kind) == (1.8, 80.5, "B", "scan")
    cine = pair.read().volume.voxels
    assert np.array_equal(cine[:, :2], TINY.voxels[:, :2]) and not np.ptp(cine[1, 2])


def test_each_visit_in_a_table_has_its_own_height_and_weight(tmp_path):
    rows = ["A,,a.nii,120,25", "A,,b.nii,150,40", "A,,c.nii,,", "A,ED 2024,d.nii,160,", "A,ES 2024,e.nii,,55"]
    (tmp_path / "list.csv").write_text("\n".join(["subject,phase,image,height,weight", *rows]))
    studies = found(tmp_path / "list.csv", tmp_path)
    assert {name: (each.subject, each.height_m, each.weight_kg) for name, each in studies.items()} == {
        "A/a.nii": ("A", 1.2, 25),
        "A/b.nii": ("A", 1.5, 40),
        "A/c.nii": ("A", None, None),
        "A/2024": ("A", 1.6, 55),
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("A,,x.nii,\nB,,x.nii,", "'A' and 'B' have the same scan"),
        ("A,ED,x.nii,70\nA,ES,y.nii,80", "differ in"),
    ],
)
def test_a_table_that_contradicts_itself_is_refused(tmp_path, rows, cause):
    (tmp_path / "list.csv").write_text(f"subject,phase,image,weight\n{rows}")
    with pytest.raises(UserError, match=cause):
        found(tmp_path / "list.csv", tmp_path)


def test_a_pacs_export_is_divided_by_study_whatever_its_folders(tmp_path):
    root = tmp_path / "pacs"
    export(changed(classic(TINY), PatientID="A"), root / "own folder/DICOM")
    (root / "own folder/lost").mkdir()
    (root / "own folder/lost/IM9").touch()
    flat = changed(classic(TINY), PatientID="B") + changed(
        classic(OTHER), PatientID="B", StudyInstanceUID="1.2"
    )
    for file in (one_uid_each := changed(classic(TINY), PatientID="C")):
        file.StudyInstanceUID = generate_uid()
    export(flat + one_uid_each, root / "flat")
    studies = found(root, tmp_path)
    assert set(studies) == {"own folder", "B 20120000", "B 20120000 2", "C 20120000"}
    for name, study in studies.items():
        image = study.read()
        assert any(np.array_equal(image.volume.voxels, each.voxels) for each in (TINY, OTHER))
        assert ["IM9" in note.cause for note in image.notes] == [True] * (name == "own folder")
    assert list(found(root / "own folder", tmp_path)) == ["own folder"]


def test_a_study_keeps_its_stamp_and_is_not_read_again_under_another_name(tmp_path, monkeypatch, capsys):
    root = tmp_path / "pacs"
    for name in "ABC":
        export(changed(classic(TINY), PatientID=name), root / name)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("fedlv.prediction.dicom_index._FILES_WORTH_A_WORKER", 1)
    stamps = [study.stamp() for study in found(root, tmp_path).values()]
    (root / "B").rename(root / "B2")
    (root / "IM1").touch()
    monkeypatch.setattr("fedlv.data.images.dicom_files.read_dataset", None)
    studies = found(root, tmp_path)
    assert list(studies) == ["A", "B2", "C"] and "IM1" in capsys.readouterr().out
    assert [study.stamp() for study in studies.values()] == stamps and len(set(stamps)) == 3
    next((root / "A").rglob("IM*")).write_bytes(b"")
    assert studies["A"].stamp() != stamps[0]


def test_slices_that_an_anonymiser_gave_to_many_patients_are_one_scan(tmp_path):
    files = [changed([file], PatientID=f"{number}")[0] for number, file in enumerate(classic(TINY))]
    (study,) = found(export(files, tmp_path / "export"), tmp_path).values()
    with pytest.raises(UserError, match="anonymiser"):
        study.read()


def test_very_many_studies_with_one_identity_are_told_apart_by_their_folders(tmp_path, monkeypatch):
    for name in "abc":
        export(changed(classic(TINY), PatientID=""), tmp_path / "pacs" / name)
    monkeypatch.setattr("fedlv.prediction.dicom_cohort._MAX_FILES_COMPARED", 10)
    monkeypatch.setattr("fedlv.prediction.dicom_index.read_export", None)
    assert list(found(tmp_path / "pacs", tmp_path)) == ["a", "b", "c"]


def sitting(number, patient, hour):
    """A study as the scanner wrote it, as slices of frames. Its brightest pixel tells its `number`."""
    slices = cine_files()
    headers = {"PatientID": f"P{patient}", "PatientName": f"Name{patient}", "PatientSex": "FM"[patient]}
    headers |= {
        "PatientBirthDate": f"19{50 + patient}0517",
        "StudyDate": "20200304",
        "StudyTime": f"{hour}00",
    }
    headers |= {
        key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    for file in changed([file for files in slices for file in files], **headers):
        file.SOPInstanceUID = generate_uid()
        set_pixels(file, file.pixel_array * (1 + number / 8))
    return slices


@settings(max_examples=12, phases=[Phase.generate])  # shrinking a failure takes minutes
@given(
    st.lists(st.sampled_from(list(ANONYMISERS)), max_size=6, unique=True),
    st.sampled_from(["one study", "two patients", "a rescan"]),
    st.sampled_from([0, 2, 5]),
    st.sampled_from(["folders", "zips", "flat"]),
    st.sampled_from(list(ALTERATIONS)),
    st.sampled_from(list(ADDITIONS)),
    st.integers(0, SLICES - 1),
)
def test_changes_of_identity_together_neither_fuse_nor_split_a_study(
    tmp_path_factory, anonymisers, kind, shift, layout, alteration, addition, index
):
    first = sitting(0, 0, 10)
    ALTERATIONS[alteration](first, index)
    studies = [[file for files in (*first, ADDITIONS[addition](first, index)) for file in files]]
    if kind != "one study":
        second = sitting(1, int(kind == "two patients"), 15)
        studies.append(shifted([file for files in second for file in files], along=shift, across=7))
    root = tmp_path_factory.mktemp("cohort") / "pacs"
    for name in anonymisers:
        for files in studies:
            ANONYMISERS[name](files)
    folders = [[file for files in studies for file in files]] if layout == "flat" else studies
    for name, files in zip("ab", folders, strict=False):
        export(files, root / name)
        if layout == "zips":
            zipped(root / name)

    read = [(study, study.read()) for study in found(root, root.parent).values()]
    read.sort(key=lambda each: each[1].volume.voxels.max())
    assert [image.volume.voxels.max() for _, image in read] == [800, 900][: len(studies)]
    assert all(image.volume.voxels.shape[1] == SLICES for _, image in read)
    assert_same_heart(read[0][1])
    visits = name_subjects({study.name: study.identity(image) for study, image in read})
    subjects = {visit.subject for visit in visits.values()}
    # With no birthday, two scans at one moment pass for two people under a placeholder.
    moments = {
        (files[0].PatientBirthDate, files[0].StudyTime, files[0].StudyInstanceUID) for files in studies
    }
    is_one_moment = len(moments) < len(studies) and not studies[0][0].PatientBirthDate
    if kind == "two patients":
        assert len(subjects) == 2
    elif not {"a placeholder ID", "no ID"} & {*anonymisers} and not is_one_moment:
        assert len(subjects) == 1 and len(set(visits.values())) == len(studies)


@pytest.mark.parametrize("halves", [(slice(0, 6, 2), slice(1, 6, 2)), (slice(3), slice(3, 6))])
def test_parts_of_one_stack_stay_together_under_two_study_uids(tmp_path, halves):
    slices = cine_files(volume := beating_cone(slices=6))
    for number, half in enumerate(halves):
        files = as_series([file for files in slices[half] for file in files], number, PatientID="")
        export(changed(files, StudyInstanceUID=generate_uid()), tmp_path / f"in/{number}")
    (study,) = found(tmp_path / "in", tmp_path).values()
    assert np.array_equal(study.read().volume.voxels, volume.voxels)


@pytest.mark.parametrize(("along", "across"), [(5, 0), (10, 7)])
def test_two_stacks_under_the_same_headers_are_never_mixed_into_one_heart(tmp_path, along, across):
    files = changed([file for files in cine_files() for file in files], StudyDate="20200304")
    export([*files, *shifted(spoilt(as_series(files, 6)), along, across)], tmp_path / "in")
    assert [len(each.read().volume.voxels[0]) for each in found(tmp_path / "in", tmp_path).values()] == [4, 4]
    with pytest.raises(UserError, match="2 stacks that differ in series"):
        read_image(tmp_path / "in")


@pytest.mark.parametrize(("time", "studies"), [("001000", 1), ("031000", 2)])
def test_a_stack_that_was_taken_hours_later_is_no_retake(tmp_path, time, studies):
    files = changed([file for files in cine_files() for file in files], AcquisitionTime="235000")
    export([*files, *spoilt(as_series(files, 6, AcquisitionTime=time))], tmp_path / "in")
    assert len(found(tmp_path / "in", tmp_path)) == studies


ANN = Identity(patient_id="7", name="ann", born="1950-05-17", sex="F", date="2020-01-02", images="1")
LATER = replace(ANN, date="2021-01-02", images="2")


@pytest.mark.parametrize(
    ("studies", "subjects"),
    [
        ([ANN, LATER, replace(LATER, images="3"), replace(ANN, date="", born="")], "7777"),
        ([ANN, replace(LATER, name="married")], "77"),
        ([ANN, replace(LATER, born="1981-03-02"), LATER], "7b7"),
        ([ANN, replace(LATER, sex="M")], "ab"),
        ([replace(ANN, born=""), replace(LATER, born="", name="bob")], "ab"),
        ([replace(ANN, born=""), replace(ANN, born="", images="2")], "ab"),
        ([replace(ANN, patient_id=""), replace(LATER, patient_id="")], "aa"),
        (
            [Identity(), Identity(), Identity(subject="a"), Identity(subject="A", sex="M")],
            ["a 2", "b", "a", "a"],
        ),
    ],
)
def test_a_patients_studies_are_one_subject_unless_the_headers_contradict_it(studies, subjects):
    visits = name_subjects(dict(zip("abcd", studies, strict=False))).values()
    assert [visit.subject for visit in visits] == list(subjects) and len(set(visits)) == len(studies)


def test_zips_and_a_dicomdir_are_read_and_any_other_archive_is_named(tmp_path):
    root = tmp_path / "pacs"
    for name in ("a", "b", "c"):
        export(changed(classic(TINY), PatientID=name), root / name)
    shutil.make_archive(root / "a", "zip", root, "a")  # already unpacked
    with zipfile.ZipFile(root / "a.zip", "a") as archive:
        archive.writestr("__MACOSX/a/._README.txt", "x")
    shutil.copy(root / "a.zip", root / "download")
    zipped(root / "b")
    with tarfile.open(root / "c.tar.gz", "w:gz") as packed:
        packed.add(root / "c")
    shutil.rmtree(root / "c")
    (root / "cut.zip").write_bytes((root / "b.zip").read_bytes()[:-40])
    save_nifti(TINY.voxels, TINY.spacing, tmp_path / "d.nii.gz")
    with zipfile.ZipFile(root / "more.ZIP", "w") as archive:
        archive.write(tmp_path / "d.nii.gz", "..\\d.nii.gz")
        archive.write(root / "b.zip", "inner.zip")
    with zipfile.ZipFile(root / "bzip.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("IM1", "x")
    studies = found(root, tmp_path)
    for name in ("a", "b.zip", "d.nii.gz"):
        assert studies[name].exists() and np.array_equal(studies.pop(name).read().volume.voxels, TINY.voxels)
    causes = {"c.tar.gz": "of a kind", "cut.zip": "cut short", "inner.zip": "within", "bzip.zip": "method"}
    causes["download"] = "under a name"
    assert set(studies) == set(causes)
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            studies[name].read()


def test_a_zip_past_its_limit_is_refused_unread(tmp_path, monkeypatch):
    path = zipped(export(classic(TINY), tmp_path / "p"))
    monkeypatch.setattr("fedlv.data.archives.MAX_MEMBER_BYTES", 500)
    monkeypatch.setattr("zipfile.ZipFile.open", None)
    with pytest.raises(UserError, match="past the limit"):
        read_image(path)


def test_a_dicomdir_gives_what_it_lists_and_names_what_is_missing(tmp_path):
    disc = FileSet()
    for file in (file for files in cine_files() for file in files):
        disc.add(changed([file], PatientName="A", StudyID="1", StudyTime="08", AccessionNumber="1")[0])
    disc.write(tmp_path / "cd")
    export(changed(classic(TINY), PatientID="unlisted"), tmp_path / "cd/other")
    (tmp_path / "cd/PT000000").rename(tmp_path / "cd/pt000000")
    (study,) = found(tmp_path / "cd/DICOMDIR", tmp_path).values()
    assert np.array_equal(study.read().volume.voxels, CINE.voxels)
    stamp, digest = study.stamp(), content_digest(tmp_path / "cd/DICOMDIR")
    next((tmp_path / "cd/pt000000").rglob("IM000003")).unlink()
    assert "IM000003 (missing)" in flags(study.read())["damaged_files"] and study.stamp() != stamp
    assert content_digest(tmp_path / "cd/DICOMDIR") != digest


def test_long_axis_cines_and_where_the_slices_cut_them(tmp_path):
    across = np.array([SHORT_AXIS[0], np.cross(*SHORT_AXIS)])  # its rows run towards the last slice
    views = [classic(TINY, slices=[0], orientation=across, number=number) for number in (8, 9)]
    (study,) = found(export([*classic(TINY), *views[0], *views[1]], tmp_path / "in"), tmp_path).values()
    (view,) = study.long_axes()
    assert view.name == "Series 9" and np.array_equal(view.pixels, TINY.voxels[:, 0].swapaxes(1, 2))
    np.testing.assert_allclose(
        view.cuts(study.read().affine, 3)[..., 1], [[0, 0], [5, 5], [10, 10]], atol=0.01
    )
