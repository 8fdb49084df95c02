"""Labels as DICOM objects: binary, fractional or label-map Segmentations, and RT Structure Sets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from pydicom import Dataset
from scipy import ndimage

from fedlv.data.images.image import check_size
from fedlv.data.labels.segments import NOTHING, Region, Segment
from fedlv.data.labels.slices import Slices, references_in
from fedlv.errors import UserError

_XOR = "CLOSEDPLANAR_XOR"
_NESTED = 0.98  # the share of a hole that must lie within the contour around it
_REPEATED = 0.95  # a contour that fills more than this share of another is that one again
_REDRAWN = 0.5  # and likewise if it touches the other's edge


def code_in(item: Dataset, keyword: str) -> tuple[str, str] | None:
    """The identifier and meaning in a code sequence."""
    codes = item.get(keyword)
    return (str(codes[0].get("CodeValue", "")), str(codes[0].get("CodeMeaning", ""))) if codes else None


def seg_regions(seg: Dataset, slices: Slices) -> Iterator[Region]:
    """Each segment of each frame that is not empty."""
    segments = {
        int(item.SegmentNumber): Segment(
            str(item.get("SegmentLabel") or ""),
            int(item.SegmentNumber),
            code_in(item, "SegmentedPropertyTypeCodeSequence"),
        )
        for item in seg.SegmentSequence
    }
    shape = (int(seg.get("NumberOfFrames") or 1), int(seg.Rows), int(seg.Columns))
    check_size(shape)
    shared = (seg.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    whole_file = references_in(
        item
        for series in seg.get("ReferencedSeriesSequence", ())
        for item in series.get("ReferencedInstanceSequence", ())
    )
    least = int(seg.get("MaximumFractionalValue") or 1) / 2
    for pixels, own in zip(seg.pixel_array.reshape(shape), seg.PerFrameFunctionalGroupsSequence, strict=True):
        if not pixels.any():
            continue
        groups = Dataset({**shared, **own})
        axes = np.array(groups.PlaneOrientationSequence[0].ImageOrientationPatient, float).reshape(2, 3)
        steps = axes.T * np.array(groups.PixelMeasuresSequence[0].PixelSpacing, float)[::-1]
        plane = np.column_stack(
            [steps, np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)]
        )
        references = references_in(
            item
            for each in groups.get("DerivationImageSequence", ())
            for item in each.get("SourceImageSequence", ())
        )
        if seg.SegmentationType == "LABELMAP":
            inside = {number: pixels == number for number in segments.keys() - {0}}
        else:
            inside = {int(groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber): pixels >= least}
        for number, bitmap in inside.items():
            if bitmap.any():
                yield slices.bitmap(segments[number], bitmap, plane, references, whole_file)


def rtstruct_regions(structure_set: Dataset, slices: Slices) -> Iterator[Region]:
    """Each region of interest on each slice. Open contours bound no area, and are left out."""
    codes = {
        int(item.ReferencedROINumber): code_in(item, "RTROIIdentificationCodeSequence")
        for item in structure_set.get("RTROIObservationsSequence", ())
    }
    names = {
        int(item.ROINumber): str(item.get("ROIName") or "") for item in structure_set.StructureSetROISequence
    }
    whole_file = references_in(
        item
        for reference in structure_set.get("ReferencedFrameOfReferenceSequence", ())
        for study in reference.get("RTReferencedStudySequence", ())
        for series in study.get("RTReferencedSeriesSequence", ())
        for item in series.get("ContourImageSequence", ())
    )
    for roi in structure_set.ROIContourSequence:
        number = int(roi.ReferencedROINumber)
        segment = Segment(names[number], number, codes.get(number))
        planes: dict[object, list[tuple[Region, np.ndarray, bool]]] = defaultdict(list)
        for contour in roi.get("ContourSequence", ()):
            points = np.array(contour.get("ContourData") or (), float).reshape(-1, 3)
            kind = str(contour.get("ContourGeometricType") or "CLOSED_PLANAR").upper()
            if len(points) < 3 or kind == "POINT":  # a landmark or a ruler
                continue
            is_open = kind.startswith("OPEN") and not np.allclose(points[0], points[-1], rtol=0)
            own = references_in(contour.get("ContourImageSequence", ()))
            try:
                region = slices.locate(segment, points, own, whole_file)
            except UserError:
                if not is_open:  # a line may run between the slices
                    raise
                region = Region(slices.file, segment, None, NOTHING)
            if region.slice is None or is_open:
                yield replace(region, is_open=is_open)
            else:
                pixels, edge = slices.inside_and_edge(points)
                key = (region.slice, region.frames, region.replaced)
                planes[key].append((replace(region, pixels=pixels), edge, kind == _XOR))
        for contours in planes.values():
            regions, edges, exclusive = zip(*contours, strict=True)
            areas = [region.pixels for region in regions]
            pixels = reduce(np.logical_xor, areas) if all(exclusive) else _with_holes(areas)
            yield replace(regions[0], pixels=reduce(np.logical_or, edges, pixels))


def _with_holes(areas: Sequence[np.ndarray]) -> np.ndarray:
    """A contour within another is a hole, and one within that an island. Any others add up."""
    painted = np.zeros_like(areas[0])
    larger: list[tuple[np.ndarray, int, bool]] = []
    for area in sorted(areas, key=np.count_nonzero, reverse=True):
        size, is_hole = int(area.sum()), False
        for other, other_size, other_is_hole in reversed(larger):
            shared = np.count_nonzero(area & other)
            if shared >= _NESTED * size:
                leaves_a_ring = not (ndimage.binary_dilation(area) & ~other).any()
                is_repeated = shared > (_REPEATED if leaves_a_ring else _REDRAWN) * other_size
                is_hole = other_is_hole if is_repeated else not other_is_hole
                break
        painted[area] = not is_hole
        larger.append((area, size, is_hole))
    return painted
