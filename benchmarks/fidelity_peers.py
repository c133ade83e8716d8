"""Other methods for series whose first axis is time or the bands. `sigma` is that of white noise,
"photons" for counts, or None if it is unknown."""

import itertools
import math

import numpy as np
import peers
import torch
from scipy import ndimage

import csaol_torch as cs

COUNTS = cs.NoiseModel.of("poisson-gaussian", gain=1.0, variance=0.0, spatial_dims=3)
ALONG, ACROSS = (0, 0.5, 1, 2, 4), (0, 0.5, 0.7, 1, 1.5, 2.5)


def gaussian(noisy, widths):
    along, across = widths
    return ndimage.gaussian_filter(noisy, [along, *[across] * (noisy.ndim - 1)])


def best_widths(noisy, error):
    """Along the first axis, and across the others."""
    return min(itertools.product(ALONG, ACROSS), key=lambda each: error(gaussian(noisy, each)))


def stabilised(method):
    def run(noisy, sigma):
        if sigma != "photons":
            return method(noisy, sigma)
        return COUNTS.invert(np.float32(method(COUNTS.stabilize(noisy).numpy(), 1.0))).numpy()

    return run


@stabilised
def mppca(noisy, sigma):
    """dipy's, which finds the noise itself. A patch has more pixels than there are frames, as it
    asks, so long movies go in runs of at most 120."""
    from dipy.denoise.localpca import mppca

    if noisy.ndim == 4:
        return np.moveaxis(mppca(np.moveaxis(noisy, 0, -1)), -1, 0)
    results = []
    for run in np.array_split(noisy, math.ceil(len(noisy) / 120)):
        radius = max(3, math.ceil(math.sqrt(len(run)) / 2))
        result = mppca(np.moveaxis(run, 0, -1)[:, :, None], patch_radius=[radius, radius, 0])
        results.append(np.moveaxis(result[:, :, 0], -1, 0))
    return np.concatenate(results)


@stabilised
def bm4d(noisy, sigma):
    """The series is its volume. Unknown noise is measured in the differences between frames."""
    sigma = sigma or float(np.diff(noisy, axis=0).std() / math.sqrt(2))
    return peers.bm4d(torch.from_numpy(noisy)[None], sigma)[0].numpy()
