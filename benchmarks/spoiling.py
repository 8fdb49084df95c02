"""Sound scans made worse, for the scorecard. Arrays are (frames, slices, rows, columns), base first."""

import numpy as np
from scipy import ndimage


def degraded(frames, cavity, rng):
    """A pair cut short or made noisy, by name. `cavity` is the first frame's label."""
    blood, filled = np.median(frames[0][cavity]), np.flatnonzero(cavity.any(axis=(1, 2)))

    def noisy(images, share):
        real, imaginary = rng.normal(0, share * blood, (2, *images.shape))
        return np.hypot(images + real, imaginary)

    for count in (1, 2, 3):
        yield f"{count} basal slices cut", frames[:, filled[0] + count :]
    yield "3 apical slices cut", frames[:, : filled[-1] - 2]
    for share in (0.1, 0.25):
        yield f"noise of {share:.0%} of blood", noisy(frames, share)
    yield "noise of 30% at ES", np.stack([frames[0], noisy(frames[-1], 0.3)])


def no_cines(stack, cavity):
    """Series that do not beat: the blood brightens, or each tissue passes through black."""
    blood, pool = np.median(stack[cavity]), ndimage.gaussian_filter(np.float32(cavity), (0, 1, 1))
    yield "perfusion", np.stack([stack * (1 + pool * gain) for gain in np.linspace(-0.6, 0.6, 5)])
    recovery = 300 + 1200 * np.clip(stack / blood, 0, 1)
    signals = [np.abs(1 - 2 * np.exp(-delay / recovery)) for delay in (100, 300, 900, 1500, 3000)]
    yield "inversion recovery", np.stack(signals) * np.minimum(stack, blood / 3)


def broken_beats(cine, es_frame, rng):
    """A cine that begins at ED, changed so that it gives no ejection fraction."""
    yield "stops before ES", cine[: round(0.7 * es_frame)]
    yield "begins after ED", cine[round(0.4 * es_frame) : round(1.6 * es_frame)]
    yield "scrambled", cine[rng.permutation(len(cine))]
