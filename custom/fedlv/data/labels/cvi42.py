"""cvi42 workspaces (.cvi42wsx), as the UK Biobank's published tools describe them."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from fedlv.data.labels.planes import Slices
from fedlv.data.labels.segments import Region, Segment
from fedlv.errors import UserError

MAX_WORKSPACE_BYTES = 128 * 2**20
_CONTOURS = {
    "saendocardial": "endocardium",
    "saepicardial": "epicardium",
    "sarvendocardial": "rv endocardium",
    "sapapilMusc": "papillary muscle",
}


def cvi42_regions(path: Path, slices: Slices) -> Iterator[Region]:
    """Each contour on an image of the cine. An open contour is closed by a straight line."""
    if path.stat().st_size > MAX_WORKSPACE_BYTES:
        raise UserError(
            f"{path}: larger than the limit of {MAX_WORKSPACE_BYTES:,} bytes. Save one study in it."
        )
    root = ElementTree.parse(path).getroot()
    states = [state for each in root.iter() if _key(each) == "ImageStates" for state in each]
    for state in states:
        sources = slices.images(_key(state)) if "Contours" in _entries(state) else []
        for contour in _entries(state).get("Contours", ()):
            entries, key = _entries(contour), _key(contour)
            name = _CONTOURS.get(key.removesuffix("Contour").removesuffix("Open"))
            points = [
                [float(point.findtext(f"{{*}}{axis}", "")) for axis in "xy"]
                for point in entries.get("Points", ())
            ]
            if len(points) < 3:  # a landmark or a ruler
                continue
            if len(sources) == 1:
                scale = (
                    float(entries["SubpixelResolution"].text or "") if "SubpixelResolution" in entries else 1
                )
                yield slices.outline_on(Segment(name or key), np.array(points) / scale, sources[0])
            else:  # a workspace also holds the contours of long-axis cines, maps and flow
                yield Region(path, Segment(name or key), None, np.zeros((0, 0), bool))


def _key(element: ElementTree.Element) -> str:
    return next((value for name, value in element.items() if name.rpartition("}")[2] == "key"), "")


def _entries(element: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {_key(child): child for child in element}
