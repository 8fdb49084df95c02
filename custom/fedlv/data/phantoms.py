"""Synthetic beating hearts. They exercise the software; scores on them say nothing about real scans."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from fedlv.anatomy import CAVITY, MYOCARDIUM, RIGHT_VENTRICLE
from fedlv.data.images.image import Spacing, Volume
from fedlv.errors import UserError
from fedlv.files import write_csv

_DRAWN = (CAVITY, MYOCARDIUM, RIGHT_VENTRICLE)
_FIELD_MM = 260
_STACK_MM = 100
_SYSTOLE_END = 0.4  # of the heartbeat


@dataclass(frozen=True)
class Scanner:
    """How a site's images look: `gamma` bends the grey levels, and `noise` is a share of `full_scale`."""

    spacing: Spacing = (10.0, 1.6, 1.6)
    gamma: float = 1.0
    noise: float = 0.02
    full_scale: float = 1000.0

    @classmethod
    def for_site(cls, number: int) -> "Scanner":
        """Cycles of different lengths make every site's combination its own."""
        pixel = (1.6, 1.3, 1.9)[number % 3] + 0.02 * (number // 3 % 10)
        return cls(
            spacing=((10.0, 8.0)[number % 2], pixel, pixel),
            gamma=(1.0, 0.65, 1.5, 0.8, 1.25)[number % 5],
            noise=(0.015, 0.035, 0.025, 0.05)[number % 4],
            full_scale=(1000.0, 200.0, 3000.0)[number % 3],
        )


def beating_heart(scanner: Scanner, seed: list[int], times: np.ndarray) -> tuple[Volume, np.ndarray]:
    """One subject's image and mask at `times`, as fractions of a heartbeat that starts at ED."""
    rng = np.random.default_rng(seed)
    size, slices = round(_FIELD_MM / scanner.spacing[1]), round(_STACK_MM / scanner.spacing[0])
    line = ((np.arange(size) - size / 2) * scanner.spacing[1]).astype(np.float32)
    rows, columns = line[:, None], line[None, :]
    depth = ((np.arange(slices, dtype=np.float32) + 0.5) * scanner.spacing[0])[:, None, None]

    chest = np.hypot(rows / rng.uniform(105, 125), columns / rng.uniform(110, 128))
    texture = ndimage.gaussian_filter(rng.standard_normal((size, size)), 9 / scanner.spacing[1])
    body = np.select([chest > 1, chest > 0.9], [0.0, 0.95], 0.27 + 0.09 * texture / texture.std())  # air, fat
    coil, turn = rng.uniform(0, 2 * np.pi, 2)
    shading = np.exp(rng.uniform(0.1, 0.35) * (rows * np.cos(coil) + columns * np.sin(coil)) / 130)

    centre, tilt = rng.uniform(-32, 32, 2), rng.uniform(-0.08, 0.08, 2)
    down, across = rows - centre[0] - tilt[0] * depth, columns - centre[1] - tilt[1] * depth
    septal, lateral = down * np.cos(turn) + across * np.sin(turn), across * np.cos(turn) - down * np.sin(turn)
    oval = rng.uniform(0.92, 1.08)
    distance = np.hypot(septal * oval, lateral / oval)
    relaxed_radius, relaxed_length = rng.uniform(21, 32), rng.uniform(72, 88)
    relaxed_wall, shortening = rng.uniform(6, 10), rng.uniform(0.12, 0.36)

    thinning = np.minimum(1, 0.5 + depth / 25)  # of the wall, towards the valve

    images, masks = [], []
    for time in times:
        squeeze = shortening * (1 - np.cos(np.pi * np.interp(time, [0, _SYSTOLE_END, 1], [0, 1, 2]))) / 2
        radius, wall = relaxed_radius * (1 - squeeze), relaxed_wall * (1 + 1.3 * squeeze)
        length = relaxed_length * (1 - squeeze / 3)
        cavity = np.hypot(distance / radius, depth / length) < 1
        heart = np.hypot(distance / (radius + wall * thinning), depth / (length + wall)) < 1
        right = ((septal - radius) / (1.3 * radius)) ** 2 + (lateral / (1.6 * radius)) ** 2 + (
            depth / length
        ) ** 2 < 1
        papillary = cavity & (np.hypot(septal + 0.5 * radius, np.abs(lateral) - 0.45 * radius) < 3.5)
        aorta = np.hypot(septal + 48, lateral - 45) < 10
        tissue = np.select([papillary, cavity, heart, right, aorta], [0.3, 0.85, 0.2, 0.8, 0.85], body)
        signal = ndimage.gaussian_filter(tissue * shading, (0, 0.7, 0.7)).clip(0) ** scanner.gamma
        images.append(np.abs(signal + scanner.noise * rng.standard_normal(signal.shape)) * scanner.full_scale)
        masks.append(np.select([cavity, heart, right], [each.value for each in _DRAWN]))
    return Volume(np.rint(images).astype(np.int16), scanner.spacing), np.array(masks, np.uint8)


def save_nifti(voxels: np.ndarray, spacing: Spacing, path: Path) -> None:
    """Write (slices, rows, columns), or the same with frames first, in the usual NIfTI axis order."""
    stored = np.moveaxis(voxels, (-2, -1, -3), (0, 1, 2))
    image = nib.Nifti1Image(stored, np.diag([spacing[1], spacing[2], spacing[0], 1]))
    image.header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)


def write_federation(folder: Path, *, sites: int, subjects: int) -> None:
    """Write `sites` folders in cases.csv layout. Every third site labels only the cavity."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is not empty. Choose a new or empty folder.")
    for number in range(sites):
        site, scanner, cavity_only = folder / f"site-{number + 1}", Scanner.for_site(number), number % 3 == 2
        cases = []
        for index in range(subjects):
            subject = f"phantom{index + 1:04d}"
            volume, masks = beating_heart(scanner, [number, index], np.array([0, _SYSTOLE_END]))
            for phase, image, mask in zip(("ED", "ES"), volume.voxels, masks, strict=True):
                paths = {kind: f"{kind}s/{subject}_{phase}.nii.gz" for kind in ("image", "label")}
                save_nifti(image, scanner.spacing, site / paths["image"])
                save_nifti(
                    mask * (mask == CAVITY.value) if cavity_only else mask,
                    scanner.spacing,
                    site / paths["label"],
                )
                cases.append({"subject": subject, "phase": phase, **paths})
        write_csv(site / "cases.csv", ("subject", "phase", "image", "label"), cases)
        labels = "".join(f"  {each.name}: {each.value}\n" for each in ([CAVITY] if cavity_only else _DRAWN))
        (site / "site.yaml").write_text(f"phantom: true\nlabels:\n{labels}")
