"""Every label format gives the mask that was drawn, on the right frames of a DICOM cine."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.sr.codedict import codes

import labelled_dicom as write
from dicom_exports import dataset, enhanced, series_for_each_slice
from fedlv.anatomy import STRUCTURES
from fedlv.data.checks import check_site, inspect_site
from fedlv.data.images import read_image
from fedlv.data.images.image import Volume
from fedlv.data.phantoms import Scanner, beating_heart
from fedlv.data.site import open_site
from fedlv.prediction.outputs import seg_series, write_seg

ES, ED = 1, 2
_VOLUME, _MASKS = beating_heart(Scanner(spacing=(12.5, 3, 3)), [71, 0], np.array([0.2, 0.4, 1]))
# Neither the matrix nor the pixels are square, so that no mix-up of rows and columns can pass.
VOLUME, MASKS = Volume(_VOLUME.voxels[..., 4:], (12.5, 3.0, 3.2)), _MASKS[..., 4:]
BOTH = np.array([MASKS[ED], MASKS[ES]])


@pytest.fixture
def patient(tmp_path):
    return tmp_path / "site" / "p1"


@pytest.fixture
def files(patient):
    """The cine, saved in the patient's folder."""
    made = write.cine(VOLUME)
    write.save(made, patient)
    return made


def table(patient, *rows, header="subject,image,label"):
    (patient.parent / "cases.csv").write_text("\n".join([header, *rows]))


def read(patient):
    """The site's scans, which must pass the checks, and its notes."""
    scans = []
    found = inspect_site(open_site(patient.parent), scans.append)
    assert found.problems == []
    return scans, " ".join(found.notes)


def assert_reads_both_phases(patient):
    scans, notes = read(patient)
    assert [(each.scan.phase, each.scan.frame) for each in scans] == [("ED", ED), ("ES", ES)]
    assert np.array_equal([each.voxels for each in scans], VOLUME.voxels[[ED, ES]])
    assert np.array_equal([each.mask for each in scans], BOTH)
    return notes


def problem(patient):
    (found,) = check_site(open_site(patient.parent))
    return found


def regions(frame):
    return {name: MASKS[frame] == value for value, name in write.NAMES.items()}


def outer_outlines(frame):
    mask = MASKS[frame]
    return {"LV_Endo": mask == 1, "LV Epi (ED)": (mask == 1) | (mask == 2), "RVendo": mask == 3}


WRITERS = {
    "binary SEG": lambda images, frame: write.seg(images, MASKS[frame]),
    "fractional SEG": lambda images, frame: write.seg(images, MASKS[frame], kind="FRACTIONAL"),
    "label map SEG": lambda images, frame: write.seg(images, MASKS[frame], kind="LABELMAP"),
    "SEG with codes alone": lambda images, frame: write.seg(
        images,
        MASKS[frame],
        {1: "a", 2: "b", 3: "c"},
        concepts={
            1: codes.SCT.LeftVentricle,
            2: codes.SCT.LeftVentricleMyocardium,
            3: codes.SCT.RightVentricle,
        },
    ),
    "RTSTRUCT of rings": lambda images, frame: write.rtstruct(images, regions(frame)),
    "RTSTRUCT of outlines": lambda images, frame: write.rtstruct(images, outer_outlines(frame)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_folder_for_each_patient_needs_no_table(patient, files, kind):
    for frame in (ES, ED):
        WRITERS[kind](files[frame], frame).save_as(patient / f"contours{frame}")
    assert assert_reads_both_phases(patient) == ""


def test_rows_without_a_phase_join_and_rows_with_one_choose(patient, files):
    for frame in (ES, ED):
        write.seg(files[frame], MASKS[frame]).save_as(patient / f"{frame}.dcm")
    table(patient, "p,p1,p1/1.dcm", "p,p1,p1/2.dcm")
    assert_reads_both_phases(patient)
    table(patient, "p,ED,p1,p1,", "p,ES,p1,p1,", header="subject,phase,image,label")
    scans, _ = read(patient)
    assert np.array_equal([each.mask for each in scans], BOTH)


def test_contour_text_is_found_by_instance_number(patient, files):
    for frame in (ES, ED):
        for image, mask in zip(files[frame], MASKS[frame], strict=True):
            drawn = {"i": mask == 1, "o": np.isin(mask, (1, 2)) & (frame == ED)}
            for kind, region in drawn.items():
                for points in write.outlines(region):
                    np.savetxt(
                        patient / f"IM-0001-{image.InstanceNumber:04d}-{kind}contour-manual.txt", points
                    )
    (ed, es), _ = read(patient)
    assert np.array_equal(ed.mask, MASKS[ED] * (MASKS[ED] < 3))
    assert np.array_equal(es.mask, MASKS[ES] == 1)
    assert (list(ed.labelled), list(es.labelled)) == (["lv", "myocardium"], ["lv"])
    path = next(patient.glob("*-icontour*"))
    points = np.loadtxt(path)
    path.write_text("column;row\r\n\r\n" + "".join(f"{x};{y}\r\n".replace(".", ",") for x, y in points))
    assert np.array_equal([each.mask for each in read(patient)[0]], [ed.mask, es.mask])
    path.write_text("1 2\n3 4\n5\n")
    assert "line 3: expected two numbers" in problem(patient)


def test_a_cvi42_workspace(patient, files):
    keys = ("saendocardialContour", "saepicardialOpenContour", "sarvendocardialContour")
    states = [("1.2.3", {"laendocardialContour": MASKS[ED][3] == 1})]
    for frame in (ES, ED):
        drawn = dict(zip(keys, outer_outlines(frame).values(), strict=True))
        for index, image in enumerate(files[frame]):
            states.append((image.SOPInstanceUID, {key: region[index] for key, region in drawn.items()}))
    text = write.cvi42(states)
    (patient / "study.cvi42wsx").write_text(text)
    assert "not in the short-axis cine" in assert_reads_both_phases(patient)
    (patient / "study.cvi42wsx").write_text(text[:-9])
    assert "not readable as cvi42" in problem(patient)


def test_slicer_layers_by_name_code_and_site_yaml(patient, files):
    mask = MASKS[ED]
    layers = np.stack([np.isin(mask, (1, 2)) * 5 + (mask == 3) * 2, (mask == 1) * 5], axis=-1).astype(
        np.uint8
    )
    image = write.itk_image(files[ED], layers, VOLUME.spacing)[3:-2, 2:-3]
    tags = (
        "TerminologyEntry:list~SCT^123037004^Anatomical Structure~SCT^53085002^Right ventricle~^^~list~^^~^^|"
    )
    segments = [
        {"Name": "Segment_1", "LabelValue": 2, "Layer": 0, "Tags": tags},
        {"Name": "Wand", "LabelValue": 5, "Layer": 0},
        {"Name": "left ventricle", "LabelValue": 5, "Layer": 1},
    ]
    write.save_slicer(image, segments, patient / "ED.seg.nrrd")
    assert "'frame' column" in problem(patient)
    table(patient, f"p,ED,p1,p1/ED.seg.nrrd,{ED}", header="subject,phase,image,label,frame")
    (scan,), notes = read(patient)
    assert "'Wand' is no structure" in notes
    assert "myocardium" not in scan.labelled
    (patient.parent / "site.yaml").write_text("labels: {myocardium: wand}")
    assert np.array_equal(read(patient)[0][0].mask, mask)


@settings(max_examples=8)
@given(
    st.permutations(range(3)),
    st.tuples(*[st.booleans()] * 3),
    st.sampled_from([".nii.gz", ".nrrd", ".mha"]),
    st.integers(0, 5),
)
def test_a_mask_in_any_storage_order_or_cropped(tmp_path_factory, order, flips, ending, cut):
    patient = tmp_path_factory.mktemp("site") / "p1"
    patient.mkdir()
    first = write.cine(Volume(VOLUME.voxels[:1, :1], VOLUME.spacing))[0]
    image, label = (write.itk_image(first, array[ED], VOLUME.spacing) for array in (VOLUME.voxels, MASKS))
    sitk.WriteImage(image, patient / "image.nii.gz")
    sitk.WriteImage(sitk.PermuteAxes(sitk.Flip(label[cut:, cut:], flips), order), patient / f"label{ending}")
    table(patient, f"p,p1/image.nii.gz,p1/label{ending}")
    site = open_site(patient.parent)
    assert np.array_equal(site.reader().read(site.scans[0]).mask, MASKS[ED] * (MASKS[ED] < 3))


def with_a_wider_basal_slice(volume):
    files = series_for_each_slice(volume)
    for file in files[: len(volume.voxels)]:
        step = np.array(file.ImageOrientationPatient[:3], float) * volume.spacing[1]
        file.ImagePositionPatient = np.round(file.ImagePositionPatient - 6 * step, 4).tolist()
        file.set_pixel_data(np.pad(file.pixel_array, ((0, 0), (6, 2))), "MONOCHROME2", 16)
    return files


@pytest.mark.parametrize("export", [with_a_wider_basal_slice, enhanced])
def test_fedlvs_own_segs_and_masks_read_back(patient, export):
    patient.mkdir(parents=True)
    for number, file in enumerate(export(VOLUME)):
        file.save_as(patient / f"{number}.dcm", enforce_file_format=True)
    cine = read_image(patient)
    cine.grid.save_mask(MASKS, patient / "p1_seg.nii.gz")
    (patient.parent / "site.yaml").write_text("labels: {lv: 1, myocardium: 2, rv: 3}")
    scans, _ = read(patient)
    assert [each.scan.phase for each in scans] == ["ED", "ES", "frame00"]
    assert np.array_equal([each.mask for each in scans], MASKS[[ED, ES, 0]])
    for frame in (ES, ED):
        for name, sources in seg_series(cine, frame).items():
            write_seg(
                cine, sources, MASKS[frame], list(STRUCTURES.values()), "ED", patient / f"{frame}{name}"
            )
    assert "holds both" in problem(patient)
    (patient / "p1_seg.nii.gz").unlink()
    assert_reads_both_phases(patient)


def test_contours_on_a_derived_twin_of_the_cine(patient, files):
    twin = write.cine(VOLUME)
    for file in (file for frame in twin for file in frame):
        file.update(dataset(ImageType=["DERIVED", "SECONDARY"], SeriesNumber=6))
    write.save(twin, patient / "twin")
    for frame in (ES, ED):
        write.rtstruct(twin[frame], regions(frame)).save_as(patient / f"contours{frame}")
    assert_reads_both_phases(patient)


def test_a_phase_that_was_exported_alone(patient):
    (images,) = write.cine(Volume(VOLUME.voxels[[ES]], VOLUME.spacing))
    write.seg(images, MASKS[ES]).save_as(write.save([images], patient) / "seg")
    (scan,), notes = read(patient)
    assert (scan.scan.phase, notes) == ("single", "")
    assert np.array_equal(scan.mask, MASKS[ES])


def test_one_file_with_both_phases_and_no_frames(patient, files):
    named = {
        f"{name}_{phase}": region
        for phase, at in (("ED", ED), ("ES", ES))
        for name, region in regions(at).items()
    }
    write.rtstruct(files[ED], named).save_as(patient / "both")
    assert "segments of ED and of ES" in problem(patient)
    write.anonymised(write.rtstruct(files[ED], named)).save_as(patient / "both")
    table(patient, f"p,ED,p1,p1/both,{ED}", f"p,ES,p1,p1/both,{ES}", header="subject,phase,image,label,frame")
    assert_reads_both_phases(patient)
    write.anonymised(write.rtstruct(files[ES], regions(ES))).save_as(patient / "both")
    table(patient, "p,ED,p1,p1/both,0", f"p,ES,p1,p1/both,{ES}", header="subject,phase,image,label,frame")
    assert "the very mask of ED" in problem(patient)


def test_a_label_that_names_no_image_needs_its_frame(patient, files):
    write.anonymised(write.seg(files[ES], MASKS[ES])).save_as(patient / "seg")
    assert "'frame' column" in problem(patient)
    table(patient, f"p,p1,p1/seg,{ES}", header="subject,image,label,frame")
    (scan,), notes = read(patient)
    assert np.array_equal(scan.mask, MASKS[ES])
    assert "by position alone" in notes


def test_contours_that_cannot_be_trusted_are_named(patient, files):
    assert "holds no labels" in problem(patient)
    write.seg(files[ED], MASKS[ED], {1: "Kammer", 2: "Wand", 3: "rechts"}).save_as(patient / "one")
    assert "cannot tell the cavity from the names 'Kammer', 'Wand', 'rechts'" in problem(patient)
    write.seg(files[ED], MASKS[ED]).save_as(patient / "one")
    write.seg(files[ED], MASKS[0]).save_as(patient / "other")
    assert "but differently" in problem(patient)
    (patient / "other").write_bytes((patient / "other").read_bytes()[:-500])
    assert "not readable as SEG" in problem(patient)
    (patient / "other").unlink()
    for name, cause in (("SEG2", "is empty"), ("IM-0001-0060-contour.txt", "not named as")):
        (patient / name).touch()
        assert cause in problem(patient)
        (patient / name).unlink()
    files[ED][3].update(dataset(SOPInstanceUID="1.2.3"))
    write.save(files, patient)
    assert "not in the cine" in problem(patient)


def test_a_missing_slice_is_noted_and_teaches_nothing(patient):
    kept = [0, 1, 2, 4, 5, 6, 7]
    files = [[frame[index] for index in kept] for frame in write.cine(VOLUME)]
    write.rtstruct(files[ED], {"LV": MASKS[ED][kept] == 1}).save_as(write.save(files, patient) / "contours")
    (scan,), notes = read(patient)
    assert "1 of 8 slices had to be interpolated" in notes
    assert np.flatnonzero(~scan.labelled["lv"]).tolist() == [3]
