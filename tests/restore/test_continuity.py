"""A small change of a picture must not switch its denoising off."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import data

import csaol_torch as cs


def micrograph(contrast=12, rows=192):
    """Particles under loud noise that is correlated and grows with the brightness."""
    field = ndimage.gaussian_filter(data.hubble_deep_field()[:192, :192, 1].astype(float), 1)
    clean = (125 + contrast * (field - np.median(field)) / field.std()).clip(85, 245)
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), 0.57)
    noisy = (clean + np.sqrt(4 * (clean - 80)) * grain / grain.std()).round().clip(1, 254)
    return noisy[:rows], clean[:rows]


def captioned(rows):
    """The micrograph, and so many rows of a banner with the instrument's settings."""
    ImageDraw.Draw(banner := Image.new("L", (192, 30), 255)).text(
        (4, 6), "200 nm  EHT = 5.00 kV", 0
    )
    return tuple(np.vstack([image, np.asarray(banner)[:rows]]) for image in micrograph())


def quiet(factor=1, offset=0):
    """A camera whose noise is one step of its integers, which are then stretched and shifted."""
    clean = 30 + ndimage.gaussian_filter(data.cell()[300:428, 350:478] / 10, 1)
    noisy = (clean + np.random.default_rng(0).normal(size=clean.shape)).round()
    return (factor * noisy + offset).round(), factor * clean + offset


def photons(gain):
    clean = data.camera()[100:228, 180:308] + 10.0
    return gain * np.random.default_rng(0).poisson(clean / gain), clean


SWEEPS = {
    "contrast": lambda: map(micrograph, np.geomspace(2, 45, 10)),
    "crop": lambda: (micrograph(rows=rows) for rows in range(66, 193, 14)),
    "caption": lambda: map(captioned, (0, 1, 4, 8, 12, 20, 30)),
    "stretch": lambda: map(quiet, (1, 2, 3.3, 4, 6.7, 16, 100.5, 257)),
    "offset": lambda: (quiet(16, offset) for offset in (-4000, -480, 0, 0.4, 7, 100, 30000)),
    "gain": lambda: map(photons, np.geomspace(0.5, 500, 13)),
}


def decibels(noisy, clean):
    result = cs.denoise_with_report(noisy.astype(np.float32), model="fast").image.numpy()
    return 10 * np.log10(np.square(noisy - clean).mean() / np.square(result - clean).mean())


@pytest.mark.parametrize("sweep", SWEEPS)
def test_the_gain_changes_little_between_neighbours(sweep):
    gains = [decibels(*pair) for pair in SWEEPS[sweep]()]
    assert min(gains) > 2 and np.abs(np.diff(gains)).max() < 3
