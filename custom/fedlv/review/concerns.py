"""Why a study is doubtful, in plain words, and where to look."""

from typing import Any

from fedlv.prediction.history import Entry
from fedlv.prediction.measurement import EDITED

_NO_DOUBT = ("saved_as", EDITED)
# A flag that is not here, or that has its own sentence, is shown with that.
_WORDS = {
    "no_heart_found": "The model found no ventricle here. You can draw one.",
    "not_a_cine": "The frames do not look like a cine.",
    "incomplete_beat": "The frames seem to lack ED or ES.",
    "frames_out_of_order": "The frames are not one heartbeat in order.",
    "damaged_files": "Some files are empty or cut short, so a slice may be missing.",
    "left_out": "Some series could have been part of the stack, and were not measured.",
    "slice_retaken": "A slice was taken twice.",
    "missing_frames": "Some slices lack frames.",
    "slice_gap": "A slice is missing, or has no cavity between two that do.",
    "uneven_slices": "A slice lies off the even spacing of the others.",
    "uncertain": "The model was unsure of this scan.",
    "not_found": "A structure was not found at ED or ES.",
    "misses_base": "The stack seems to end before the base, so the volumes may be too small.",
    "misses_apex": "The stack seems to end before the apex, so the volumes may be too small.",
    "mask_at_crop_edge": "The mask reaches the edge of the image, or of what the model looked at.",
    "volume_jump": "The volume jumps between frames. Look at the curve.",
    "implausible_value": "A volume, mass or ejection fraction lies outside what hearts have.",
    "slices_out_of_order": "The slices are not stored in their order.",
    "phases_swapped": "The file named ES is the fuller one, and is measured as ED.",
    "input_missing": "The scan is no longer where it was.",
}
_PLACES = {"misses_base": 1, "misses_apex": -1}  # the slice to look at, from the base


def titles(entry: Entry) -> list[str]:
    """Each kind of doubt in a word or two, for the list."""
    names = dict.fromkeys(flag.partition(":")[0] for flag in entry.flags)
    return [name.replace("_", " ") for name in names if name not in _NO_DOUBT]


def concerns(entry: Entry) -> list[dict[str, Any]]:
    """Each doubt's `words`, with any `slice`, `frame` and `structure`. Those with a place come first."""
    measurement, slices = entry.present.measurement, entry.result.geometry.shape[1]
    found: list[dict[str, Any]] = [
        {
            "words": _sentence(each.sentence),
            "slice": each.slice,
            "frame": each.frame,
            "structure": each.structure,
        }
        for each in measurement.doubts
    ]
    told = {*_NO_DOUBT, *(each.flag for each in measurement.doubts)}
    for name, _, cause in (flag.partition(": ") for flag in entry.flags):
        if name not in told:
            words = _WORDS.get(name, _sentence(name.replace("_", " ")))
            found.append({"words": f"{words} {_sentence(cause)}".strip()})
            if number := _PLACES.get(name):
                index = entry.result.slice_index(number if number > 0 else slices)
                found[-1] |= {"slice": index, "frame": measurement.ed_frame or 0}
    if measurement.failed and len(entry.present.frames) > 1:
        found.append(
            {"words": "There are no numbers. If the contours show a heartbeat, set ED or ES yourself."}
        )
    return found


def _sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:].removesuffix('.')}."
