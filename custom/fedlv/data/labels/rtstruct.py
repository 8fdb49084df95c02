"""DICOM RT Structure Sets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from pydicom import Dataset

from fedlv.data.labels.dicom_seg import code_in
from fedlv.data.labels.planes import Slices, references_in
from fedlv.data.labels.segments import NOTHING, Region, Segment

_XOR = "CLOSEDPLANAR_XOR"
_NESTED = 0.98  # the share of a hole that must lie within the contour around it
_REPEATED = 0.95  # a contour that fills more than this share of another is that one again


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
            if kind.startswith("OPEN"):
                yield Region(slices.file, segment, None, NOTHING, is_open=True)
                continue
            region = slices.locate(
                segment, points, references_in(contour.get("ContourImageSequence", ())), whole_file
            )
            if region.slice is None:
                yield region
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
                is_hole = other_is_hole if shared > _REPEATED * other_size else not other_is_hole
                break
        painted[area] = not is_hole
        larger.append((area, size, is_hole))
    return painted
