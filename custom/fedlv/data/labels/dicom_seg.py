"""DICOM Segmentation objects: binary, fractional or label map."""

from collections.abc import Iterator

import numpy as np
from pydicom import Dataset

from fedlv.data.images.volume import check_size
from fedlv.data.labels.planes import Slices, references_in
from fedlv.data.labels.segments import Region, Segment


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
