"""A microscope's point spread function, from scalar diffraction at a circular pupil."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from ..core.tensors import require_non_negative, require_positive

KINDS = ("widefield", "confocal")
IMMERSIONS = {"air": 1.0, "water": 1.333, "glycerol": 1.47, "oil": 1.515}
_WAVELENGTHS = 100, 20_000  # nm
_AIRY_RADIUS = 0.61  # in units of λ/NA, as are the next two
_RADIAL_STEP = 0.01
_COARSE_PIXEL = 5
_MOST_VALUES, _MOST_SAMPLES = 2**27, 63  # of a kernel; along the edge of one pixel


def optical_psf(
    na: float,
    wavelength: float,
    spacing: float | Sequence[float],
    shape: Sequence[int] | None = None,
    kind: str = "widefield",
    index: float | None = None,
    *,
    excitation: float | None = None,
    pinhole: float | None = None,
) -> Tensor:
    """A microscope's point spread function (PSF) by scalar Debye diffraction, for `deblur`.

    It assumes a circular pupil without aberrations, one refractive index from the objective to the
    sample, and one wavelength; polarisation is left out.

    `na` is the numerical aperture, and `wavelength` that of the emission, in nm. `spacing` is the
    pixel's size in the sample, in µm: one number, (Y, X), or (Z, Y, X) for a volume. The kernel
    sums to 1, and its centre is at size // 2. Without a `shape`, it holds the bright part of the
    pattern. Pixels that are too large to resolve the pattern get their mean of it.

    `kind` is "widefield" or "confocal". `index` is the refractive index of the immersion and the
    sample. If None, it is air's up to an `na` of 0.95, water's up to 1.2, and oil's above. A
    "confocal" microscope multiplies the pattern of its `excitation` (nm; by default `wavelength`)
    with the share of the emission that passes its `pinhole` (a diameter in Airy units; by default a
    point).

    >>> optical_psf(0.8, 520, 0.1).shape
    torch.Size([53, 53])
    >>> optical_psf(1.4, 520, (0.2, 0.05, 0.05), (9, 16, 16), "confocal")[4].argmax()
    tensor(136)
    """
    optics = Optics(na, wavelength, kind, index, excitation, pinhole)
    return optics.psf(spacing, shape)


@dataclass(frozen=True)
class Optics:
    """The arguments of `optical_psf` that describe the microscope."""

    na: float
    wavelength: float
    kind: str = "widefield"
    index: float | None = None
    excitation: float | None = None
    pinhole: float | None = None

    def __post_init__(self) -> None:
        require_positive(na=self.na, index=self.medium)
        require_non_negative(pinhole=self.pinhole or 0)
        if self.kind not in KINDS:
            raise ValueError(f"kind must be {' or '.join(KINDS)}, not {self.kind!r}")
        if self.kind != "confocal" and (self.excitation, self.pinhole) != (None, None):
            raise ValueError("an excitation or a pinhole needs the kind confocal")
        for value in (self.wavelength, self.excitation):
            if value is not None and not _WAVELENGTHS[0] <= value <= _WAVELENGTHS[1]:
                raise ValueError(f"a wavelength is in nm, such as 520, and cannot be {value:g}")
        if self.na >= self.medium:
            raise ValueError(
                f"the NA {self.na:g} must be below the immersion's index, {self.medium:g}"
            )

    def __str__(self) -> str:
        return f"{self.kind}, NA {self.na:g}, {self.wavelength:g} nm, index {self.medium:g}"

    @property
    def medium(self) -> float:
        """The refractive index, given or usual."""
        usual = "air" if self.na <= 0.95 else "water" if self.na <= 1.2 else "oil"
        return IMMERSIONS[usual] if self.index is None else self.index

    @property
    def _aperture(self) -> float:
        """Half the angle of the cone of light."""
        return math.asin(self.na / self.medium)

    def _scales(self, dims: int) -> np.ndarray:
        """In µm: the depth of the first dark point on the axis, and λ/NA for Y and X."""
        axial = 1 / (self.medium * (1 - math.cos(self._aperture)))
        return np.array([axial, 1 / self.na, 1 / self.na])[-dims:] * self.wavelength / 1000

    def usual_shape(self, steps: Sequence[float]) -> tuple[int, ...]:
        """Odd sizes that hold the rings, and in a widefield volume the cones of defocused light."""
        scales = self._scales(len(steps))
        extents = scales * (4 if self.kind == "widefield" else 2)
        if len(steps) == 3 and self.kind == "widefield":
            extents[0] = 3 * scales[0]
            extents[1:] = max(extents[1], extents[0] * min(math.tan(self._aperture), 1.5))
        return tuple(2 * math.ceil(half - 1e-6) + 1 for half in extents / steps)

    def psf(self, spacing: float | Sequence[float], shape: Sequence[int] | None = None) -> Tensor:
        steps = self._steps(spacing, shape)
        shape = tuple(self.usual_shape(steps) if shape is None else shape)
        if math.prod(shape) > _MOST_VALUES:
            raise ValueError(f"a kernel of shape {shape} is too large; is the spacing in µm?")
        # The pattern is even along each axis, so one octant serves for all.
        counts = self._samples_in_a_pixel(steps)
        *along_z, along_y, along_x = map(_sample_places, shape, steps, counts)
        depths = along_z[0] if along_z else np.zeros((1, 1))
        distances = np.hypot(along_y[:, None, :, None], along_x[None, :, None, :])
        distances = distances.reshape(len(along_y) * len(along_x), -1)
        step = _RADIAL_STEP * self._scales(1)[0]
        profiles = self._profiles(depths.ravel(), step, int(distances.max() / step) + 2)
        profiles = profiles.reshape(-1, *depths.shape).mean(2)
        octant = (_mean_at(distances / step, len(profiles)) @ profiles).T
        octant = octant.reshape(*map(len, (*along_z, along_y, along_x)))
        kernel = octant[np.ix_(*(abs(np.arange(size) - size // 2) for size in shape))]
        return torch.from_numpy(kernel / kernel.sum()).float()

    def _steps(self, spacing: float | Sequence[float], shape: Sequence[int] | None) -> list[float]:
        steps = np.asarray(spacing, float).ravel().tolist()
        steps *= (2 if shape is None else len(shape)) if len(steps) == 1 else 1
        if len(steps) not in (2, 3) or (shape is not None and len(shape) != len(steps)):
            raise ValueError(
                f"the spacing {spacing} and the shape {shape} must both be for (Y, X) or (Z, Y, X)"
            )
        for step, size in zip(steps, [1] * len(steps) if shape is None else shape, strict=True):
            require_positive(spacing=step, shape=size)
        if (coarseness := (steps / self._scales(len(steps))).max()) > _COARSE_PIXEL:
            message = f"the blur is far smaller than a step of {max(steps):g} µm in the sample"
            if coarseness > 20 * _COARSE_PIXEL:
                raise ValueError(f"{message}; is the spacing in µm?")
            warnings.warn(message, stacklevel=4)
        return steps

    def _samples_in_a_pixel(self, steps: Sequence[float]) -> list[int]:
        """One where the pixels meet Nyquist's rate, and else several to each of its steps."""
        nyquist = self._scales(len(steps)) / [2, 4, 4][-len(steps) :]
        nyquist /= 2 if self.kind == "confocal" else 1
        ratios = steps / nyquist
        return [1 if r <= 1 else min(2 * math.ceil(3 * r) + 1, _MOST_SAMPLES) for r in ratios]

    def _profiles(self, depths: np.ndarray, step: float, count: int) -> np.ndarray:
        """(count, depths): the intensity at multiples of `step` from the axis."""
        radii = step * np.arange(count)
        if self.kind == "widefield":
            return self._intensity(self.wavelength, radii, depths)
        opening = (self.pinhole or 0) * _AIRY_RADIUS * self._scales(1)[0]
        wider = step * np.arange(count + math.ceil(opening / step) + 1)
        emitted = self._intensity(self.wavelength, wider, depths)
        from_pinhole = np.abs(radii[:, None] - opening * _points_of_a_disc())
        detected = _mean_at(from_pinhole / step, len(wider)) @ emitted
        return self._intensity(self.excitation or self.wavelength, radii, depths) * detected

    def _intensity(self, wavelength: float, radii: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """|∫ J₀(kr sin θ) exp(ikz cos θ) sin θ cos θ dθ|² over the aperture, with k = 2πn/λ."""
        k = 2 * math.pi * self.medium / (wavelength / 1000)
        most_phase = k * self._aperture * (radii.max() + abs(depths).max() * self.na / self.medium)
        nodes, weights = special.roots_legendre(int(most_phase / 2) + 16)
        angles = self._aperture * (nodes + 1) / 2
        sines, cosines = np.sin(angles), np.cos(angles)
        rings = special.j0(k * np.outer(radii, sines)) * (weights * sines * cosines)
        phases = k * np.outer(cosines, depths)
        return (rings @ np.cos(phases)) ** 2 + (rings @ np.sin(phases)) ** 2


def _sample_places(size: int, step: float, count: int) -> np.ndarray:
    """(pixels from the centre outwards, `count` places in each)."""
    return step * (np.arange(size // 2 + 1)[:, None] + (np.arange(count) + 0.5) / count - 0.5)


def _points_of_a_disc(count: int = 500) -> np.ndarray:
    """Complex numbers that cover the unit disc evenly, as a sunflower's seeds do."""
    numbers, golden_angle = np.arange(count) + 0.5, math.pi * (3 - math.sqrt(5))
    return np.sqrt(numbers / count) * np.exp(1j * golden_angle * numbers)


def _mean_at(places: np.ndarray, length: int) -> sparse.csr_array:
    """The matrix that interpolates a table of this length at `places`, and averages each row."""
    below = places.astype(int)
    shares = np.hstack([1 - (places - below), places - below]) / places.shape[1]
    rows = np.arange(len(places)).repeat(shares.shape[1])
    columns = np.hstack([below, below + 1]).ravel()
    return sparse.csr_array((shares.ravel(), (rows, columns)), (len(places), length))
