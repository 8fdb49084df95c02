"""Telling from the pixels that two scans show one person, whatever they are called.

The chest around the heart stands still through the beat. So a coarse picture of its texture is nearly the
same at ED and at ES, and unlike anyone else's. Two visits of one patient are not recognised.
"""

import hashlib
from collections.abc import Hashable, Sequence

import numpy as np
from scipy import ndimage
from skimage.transform import resize_local_mean

_SIDE = 24
# One heart's ED and ES scored 0.59 or more. Two real people scored up to 0.32, and two phantoms 0.45.
_ONE_HEART = 0.52
_CANDIDATES = 4
_BLOCK = 256


def content_key(image: np.ndarray) -> bytes:
    """The same for a copy that was rescaled, flipped, transposed or stored as another type."""
    brighter = image > image.mean(dtype=float)
    profiles = (np.sort(brighter.sum(axis=others)).tobytes() for others in ((0, 1), (0, 2), (1, 2)))
    return hashlib.sha256(b"".join(sorted(profiles))).digest()


def texture_of(image: np.ndarray) -> np.ndarray:
    """(slices, 24, 24): whether each patch of a slice is brighter (1) or darker (-1) than those around it."""
    patches = resize_local_mean(image, (_SIDE, _SIDE), preserve_range=True, channel_axis=0)
    difference = patches - ndimage.median_filter(patches, (1, 3, 3))
    # Even padding differs by rounding, in a pattern that all scans of its size would share.
    return (np.sign(difference) * (np.abs(difference) > 1e-5 * np.abs(patches).max())).astype(np.int8)


def likeness(one: np.ndarray, other: np.ndarray) -> float:
    """How well the middle slices of either texture match any of the other's, however turned. At most 1."""

    def one_way(asked: np.ndarray, held: np.ndarray) -> float:
        middle = len(asked) // 2
        matches = _unit(_turned(asked[max(0, middle - 1) : middle + 2])) @ _unit(held).T
        return float(matches.max(axis=2).mean(axis=1).max())

    return max(one_way(one, other), one_way(other, one))


def same_hearts(textures: Sequence[np.ndarray], owners: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The pairs of scans, by index, that show one heart although their `owners` differ."""
    if len(set(owners)) < 2:
        return []
    numbers = {owner: number for number, owner in enumerate(owners)}
    owner = np.array([numbers[each] for each in owners])
    # Comparing all pairs in full would take minutes at a large site. Whole-stack means pick the candidates.
    means = np.array([texture.mean(axis=0) for texture in textures])
    held, candidates = _unit(means), set()
    for start in range(0, len(means), _BLOCK):
        block = slice(start, start + _BLOCK)
        rough = (_unit(_turned(means[block])) @ held.T).max(axis=0)
        rough[owner[block, None] == owner] = -np.inf
        for one, nearest in enumerate(np.argsort(-rough)[:, :_CANDIDATES].tolist(), start):
            candidates |= {
                (min(one, other), max(one, other)) for other in nearest if owner[one] != owner[other]
            }
    return [
        pair for pair in sorted(candidates) if likeness(textures[pair[0]], textures[pair[1]]) > _ONE_HEART
    ]


def _turned(planes: np.ndarray) -> np.ndarray:
    """All eight turns and mirror images of a stack."""
    return np.array(
        [np.rot90(view, turns, (1, 2)) for view in (planes, planes[:, ::-1]) for turns in range(4)]
    )


def _unit(planes: np.ndarray) -> np.ndarray:
    vectors = planes.reshape(*planes.shape[:-2], -1).astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
