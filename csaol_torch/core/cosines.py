"""The orthonormal DCT, and noise power spectra that are constant on frequency bins.

A spectrum has `CELLS` = 7 bins along each spatial axis, narrower at the low frequencies, and is the
same for ±ω on each axis. White noise of unit variance has the power 1 in every bin.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from . import multilinear

# The frequency bins' edges, in units of the Nyquist frequency.
EDGES = (0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)
CELLS = len(EDGES) - 1


def basis(size: int) -> Tensor:
    """The DCT-II matrix. For three channels its rows are brightness and two opponent colours."""
    index = torch.arange(size, dtype=torch.float64, device="cpu")
    cosines = torch.cos(math.pi * index[:, None] * (index + 0.5) / size)
    return cosines / cosines.norm(dim=1, keepdim=True)


def bin_of(frequencies: Tensor) -> Tensor:
    """The bin of each frequency, given in units of the Nyquist frequency."""
    return torch.bucketize(frequencies, frequencies.new_tensor(EDGES[1:-1]), right=True)


def on_fourier_grid(spectrum: Tensor, sizes: Sequence[int]) -> Tensor:
    """The last axes of a spectrum, spread over the frequencies of an FFT of these sizes."""
    for axis, size in enumerate(sizes, -len(sizes)):
        frequencies = 2 * torch.fft.fftfreq(size, device="cpu").abs()
        spectrum = spectrum.index_select(axis, bin_of(frequencies))
    return spectrum


def averages(size: int) -> Tensor:
    """(CELLS, size): averages an axis's DCT coefficients over each bin. An empty bin has zeros."""
    bins = bin_of(torch.arange(size, dtype=torch.float64, device="cpu") / size)
    members = torch.nn.functional.one_hot(bins, CELLS).T.double()
    return members / members.sum(1, keepdim=True).clamp(min=1)


def interpolation(size: int) -> Tensor:
    """(size, CELLS): takes an axis of a spectrum to its DCT's frequencies, in straight lines
    between the middles of the bins."""
    middles, frequencies = np.convolve(EDGES, [0.5, 0.5], "valid"), np.arange(size) / size
    columns = [np.interp(frequencies, middles, one) for one in np.eye(CELLS)]
    return torch.from_numpy(np.stack(columns, 1))


def shares(dims: int) -> Tensor:
    """Each bin's share of all frequencies."""
    widths = torch.tensor(EDGES, dtype=torch.float64, device="cpu").diff()
    return multilinear.kronecker([widths] * dims).reshape((CELLS,) * dims)


def rings(dims: int) -> Tensor:
    """(CELLS, CELLS**dims): the means over the bins that share their highest frequency."""
    ring = torch.cartesian_prod(*[torch.arange(CELLS, device="cpu")] * dims)
    ring = ring.reshape(-1, dims).amax(1)
    members = torch.nn.functional.one_hot(ring).T * shares(dims).flatten()
    return members / members.sum(1, keepdim=True)


def spectrum_of(noise: Tensor, dims: int) -> Tensor:
    """The mean DCT power in each bin of the last `dims` axes, which have at least 16 samples."""
    sizes = noise.shape[-dims:]
    power = multilinear.multiply(noise, [basis(size).to(noise) for size in sizes]).square()
    return multilinear.multiply(power, [averages(size).to(noise) for size in sizes])


def covariances(lags: Sequence[int], pooled: int = 1) -> Tensor:
    """(lags, CELLS): takes one axis of a spectrum to the noise's autocovariance at these lags.

    With `pooled`, the noise is first summed over that many samples and divided by √pooled.

    >>> covariances([0, 1, 2]).sum(1).round(decimals=6).abs().tolist()
    [1.0, 0.0, 0.0]
    """
    count = 256
    frequency = (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) / count
    passed = pooled * (torch.sinc(pooled * frequency / 2) / torch.sinc(frequency / 2)).square()
    waves = torch.cos(math.pi * frequency.new_tensor(lags)[:, None] * frequency) * passed
    return waves @ torch.nn.functional.one_hot(bin_of(frequency)).double() / count
