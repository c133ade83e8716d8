"""Sample layers: scikit-image's stained tissue, which needs no download, on a made-up camera."""

from typing import Any

import numpy as np
from scipy import ndimage, signal
from skimage import color, data

LayerData = tuple[np.ndarray, dict[str, Any], str]

NA, WAVELENGTH, PIXEL = 0.5, 520, 0.15  # of the blurred sample, in nm and µm
_GAIN, _OFFSET, _READ_NOISE = 4.0, 100.0, 3.0


def nuclei() -> list[LayerData]:
    return [_layer("nuclei", _recorded(_fluorescence(), photons=30))]


def tissue() -> list[LayerData]:
    picture = data.immunohistochemistry()
    noisy = np.random.default_rng(0).normal(picture, 20)
    return [_layer("tissue", noisy.round().clip(0, 255).astype(np.uint8), rgb=True)]


def movie() -> list[LayerData]:
    frames = np.broadcast_to(_fluorescence()[256:, 256:], (16, 256, 256))
    timed = {"axis_labels": tuple("TYX"), "scale": (1, PIXEL, PIXEL), "units": ("s", "µm", "µm")}
    return [_layer("movie", _recorded(frames, photons=15), **timed)]


def blurred() -> list[LayerData]:
    from ..physics.optics import optical_psf  # the other samples open without torch

    psf = optical_psf(NA, WAVELENGTH, PIXEL).numpy()
    scene = np.pad(_fluorescence(), len(psf) // 2, "reflect")
    image = _recorded(signal.fftconvolve(scene, psf, "valid").clip(0), photons=2000)
    return [_layer("PSF", psf, visible=False), _layer("blurred", image)]


def _fluorescence() -> np.ndarray:
    """The stain of the nuclei as light, from a faint background to 1."""
    stain = color.rgb2hed(data.immunohistochemistry())[..., 0]
    stain = ndimage.gaussian_filter(stain, 0.8)  # which hides the photograph's own grain
    return 0.03 + 0.97 * (stain / np.quantile(stain, 0.999)).clip(0, 1) ** 2


def _recorded(light: np.ndarray, photons: float) -> np.ndarray:
    random = np.random.default_rng(0)
    counts = random.normal(_OFFSET + _GAIN * random.poisson(photons * light), _READ_NOISE)
    return counts.round().astype(np.uint16)


def _layer(name: str, values: np.ndarray, **options: Any) -> LayerData:
    placed = {"axis_labels": tuple("YX"), "scale": (PIXEL, PIXEL), "units": ("µm", "µm")}
    return values, {"name": name, **placed, **options}, "image"
