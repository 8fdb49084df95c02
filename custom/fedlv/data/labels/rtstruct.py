"""DICOM RT Structure Sets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from fedlv.data.labels.dicom_seg import code_in
from fedlv.data.labels.planes import Slices, references_in
from fedlv.data.labels.segments import Region, Segment


def rtstruct_regions(structure_set: Dataset, slices: Slices) -> Iterator[Region]:
    """Each region of interest on each slice. A contour within another is a hole in it."""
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
        regions: dict[object, Region] = {}
        for contour in roi.get("ContourSequence", ()):
            points = np.array(contour.ContourData, float).reshape(-1, 3)
            if len(points) < 3:  # a landmark or a ruler
                continue
            references = references_in(contour.get("ContourImageSequence", ()))
            region = slices.outline(segment, points, references or whole_file)
            if earlier := regions.get((region.slice, region.frames)):
                region = replace(region, pixels=earlier.pixels ^ region.pixels)
            regions[region.slice, region.frames] = region
        yield from regions.values()
