"""One DICOM file's pixels, decoded within bounds on memory whatever the file claims."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.datadict import keyword_for_tag
from pydicom.encaps import generate_frames
from pydicom.filereader import data_element_generator
from pydicom.pixels import get_decoder

from fedlv.data.images.dicom_files import UNDEFINED_LENGTH, DicomFile, open_elements
from fedlv.data.images.dicom_tags import Elements
from fedlv.data.images.image import check_size
from fedlv.errors import UserError

MAX_SIDE = 2048  # pixels
_DECODER_OPTIONS = {
    "rows": "Rows",
    "columns": "Columns",
    "samples_per_pixel": "SamplesPerPixel",
    "photometric_interpretation": "PhotometricInterpretation",
    "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored",
    "pixel_representation": "PixelRepresentation",
}


def pixel_format(elements: Elements) -> dict[str, Any]:
    """What a header says of its pixels, in the words of pydicom's decoders."""
    said = {option: elements.get(keyword) for option, keyword in _DECODER_OPTIONS.items()}
    said["number_of_frames"] = int(elements.get("NumberOfFrames") or 1)
    return {option: value for option, value in said.items() if value is not None}


def read_frames(file: DicomFile, form: Mapping[str, Any], frames: Sequence[int]) -> Iterator[np.ndarray]:
    """The stored values of these frames, from 0. `form` is the file's `pixel_format`."""
    try:
        syntax, count, shape = uid.UID(file.syntax), form["number_of_frames"], (form["rows"], form["columns"])
        check_size((count, *shape))
        if max(shape) > MAX_SIDE:
            raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
        depth = min(-(-form["bits_allocated"] // 8), 4)
        most = 2 * shape[0] * shape[1] * depth + 2**16  # bytes in a frame; noise packs badly
        if UNDEFINED_LENGTH > file.pixel_bytes > count * most:
            raise ValueError("they are longer than the header allows")
        with open_elements(file.path) as (content, _):
            content.seek(file.pixels_at)
            is_implicit, is_little_endian = map(bool, file.header.original_encoding)
            pixels: Any = next(data_element_generator(content, is_implicit, is_little_endian))
        # A decoder believes its own stream, not the header, about how much memory it needs.
        for stream in generate_frames(pixels.value, number_of_frames=count) if syntax.is_compressed else ():
            if len(stream) > most or _stream_shape(stream, syntax) not in (None, shape):
                raise ValueError("their size is not the header's")
        options = {**form, "pixel_keyword": keyword_for_tag(pixels.tag), "pixel_vr": pixels.VR}
        for frame, _ in get_decoder(syntax).iter_array(pixels.value, indices=frames, **options):
            yield frame
    except Exception as error:  # each decoder has its own errors
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"the pixels of {file.path.name} cannot be decoded ({cause}). Export the series again."
        ) from None


def _stream_shape(stream: bytes, syntax: uid.UID) -> tuple[int, int] | None:
    if syntax in uid.JPEG2000TransferSyntaxes:
        from openjpeg import get_parameters
    elif syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        from libjpeg import get_parameters  # type: ignore[assignment]
    else:
        return None
    parameters = get_parameters(stream)
    return int(parameters["rows"]), int(parameters["columns"])
