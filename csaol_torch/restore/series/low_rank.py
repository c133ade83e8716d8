"""The few components along time that stand out of the noise, in each tile of a movie.

A tile is a matrix of frames by pixels. Its significant left singular vectors give each component's
shape, a picture that the network denoises. Every frame is then fitted to those shapes by least
squares, so an event keeps its height and its frame. See Buchanan et al. (2018), "Penalized matrix
decomposition for denoising, compression, and improved demixing of functional imaging data".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ...core import cosines, multilinear
from ...models.tiling import window
from ...noise.model import NoiseModel
from .traces import denoised_traces

# A wide, faint source shows only at low frequencies, so these squares of them are searched in turn.
_SUBBANDS = (1 / 6, 1 / 3, 1)  # of the Nyquist frequency
_EXACT = 64  # rows or columns, up to which an SVD is complete
_SKETCHED, _POWER_STEPS = 24, 2  # of a randomised SVD
_LEVEL_ERROR = 0.03  # of the noise's σ
_MOST_LEVEL = 1.6  # times the fitted variance; more than that is detail
_WEAKEST = 0.05  # of the mean power; the DCT leaks too much into weaker frequencies to whiten them
_OF_PICTURES = 3  # axes of a tile
_ERASED = 4.0  # the energy, in σ², that a network leaves of a shape that was mere noise


class Components(NamedTuple):
    """A batch of tiles as `traces` (tiles, T, rank) times `shapes` (tiles, rank, *tile).

    A tile with fewer components has traces of zeros. `errors` estimates, in σ² for a frame of each
    tile, the noise that the traces keep and the signal that they miss.
    """

    traces: Tensor
    shapes: Tensor
    errors: Tensor

    def frames(self, which: slice = slice(None)) -> Tensor:
        """(tiles, T, *tile)."""
        return (self.traces[:, which] @ self.shapes.flatten(2)).unflatten(2, self.shapes.shape[2:])


@dataclass(frozen=True)
class Whitening:
    """The DCT of tiles (C, *space), times `gains` that leave the noise these `variances`."""

    bases: list[Tensor]
    gains: Tensor
    variances: Tensor

    @classmethod
    def of(cls, noise: NoiseModel, tile: Sequence[int], like: Tensor) -> Self:
        """The spectrum is interpolated between the middles of its bins, in its logarithm."""
        channels, *space = tile
        bases = [cosines.basis(size) for size in tile]
        logs = noise.in_dimensions(len(space)).spectrum_along(bases[0]).clamp(min=1e-12).log()
        power = multilinear.multiply(logs, [cosines.interpolation(size) for size in space]).exp()
        floor = _WEAKEST * power.flatten(1).mean(1).view(channels, *[1] * len(space))
        gains = power.maximum(floor).rsqrt()
        return cls([x.to(like) for x in bases], gains.to(like), (power * gains.square()).to(like))

    def __call__(self, tiles: Tensor) -> Tensor:
        *others, rows, columns = self.bases
        tiles = rows @ (tiles @ columns.T)
        for axis, basis in enumerate(others, -len(self.bases)):
            tiles = multilinear.mode_product(tiles, basis, axis) if len(basis) > 1 else tiles
        return tiles.mul_(self.gains)

    def subbands(self) -> list[Any]:
        """The indices of ever wider squares of low frequencies."""
        space = self.gains.shape[1:]
        return [(..., *(slice(math.ceil(share * n)) for n in space)) for share in _SUBBANDS]


def components_of(
    tiles: Tensor, whitening: Whitening, denoise: Callable[[Tensor], Tensor]
) -> Components:
    """For (tiles, T, C, *space) with a mean of zero over time, under noise of unit variance."""
    white, tile = whitening(tiles), tiles.shape[2:]
    levels = _levels(white, whitening)
    courses = _significant(white, whitening, levels)
    # As principal components, so that the network sees no mixtures of strong and weak shapes.
    energies, rotation = _principal(courses.mT @ white.flatten(2))
    shapes = ((courses @ rotation).mT @ tiles.flatten(2)).unflatten(2, tile)
    live = energies > 1
    of_pictures, denoised = len(tile) == _OF_PICTURES, denoise(shapes[live])
    shapes[live] = denoised if of_pictures else _with_their_power(denoised, shapes[live])

    # Least squares is a projection, once the whitened shapes are orthonormal.
    clean = whitening(shapes).flatten(2)
    energies, rotation = _principal(clean)
    orthonormal = rotation.mT * energies.clamp(min=_ERASED).rsqrt()[..., None]
    clean, shapes = orthonormal @ clean, orthonormal @ shapes.flatten(2)
    weights = (energies / _ERASED - 1).clamp_(0, 1)
    traces = (clean @ white.flatten(2).mT).mul_(weights[..., None])
    missed = _missed(white, traces.mT, clean.unflatten(2, tile), whitening, levels)
    if of_pictures:  # volumes are often no samples in time, but diffusion directions
        traces, kept = denoised_traces(traces)
        weights *= kept
    return Components(traces.mT, shapes.unflatten(2, tile), weights.sum(1) + missed)


def _with_their_power(clean: Tensor, noisy: Tensor) -> Tensor:
    """The best estimate of a shape has lost power, which lowers a diffusion tensor's anisotropy.

    The loss is its mean squared error, by which the removed part falls short of unit noise. That
    share of the removed part returns, as under a geometric-mean filter.
    """
    errors = (1 - (noisy - clean).square().flatten(1).mean(1)).clamp_(0, 1)
    return clean.lerp(noisy, errors.view(-1, *[1] * (clean.ndim - 1)))


def _levels(white: Tensor, whitening: Whitening) -> Tensor:
    """Each tile's variance at the highest frequencies, over the fitted one.

    A fit that is too low there would fill the rank with noise, so it is raised, within limits.
    """
    finest = window(slice(size // 2, None) for size in white.shape[-2:])
    energies = white[finest].square().flatten(2).sum(2).cpu().quantile(0.5, 1).to(white.device)
    expected = whitening.variances[finest].sum() * (1 - 1 / white.shape[1])
    return (energies / expected).clamp_(1, _MOST_LEVEL)


def _significant(white: Tensor, whitening: Whitening, levels: Tensor) -> Tensor:
    """(tiles, T, rank): orthonormal time courses, and columns of zeros where a tile has fewer."""
    count, frames = white.shape[:2]
    courses = white.new_zeros(count, frames, 0)
    for low in whitening.subbands():
        band, variances = white[low].flatten(2), whitening.variances[low]
        vectors, values = _leading(band - courses @ (courses.mT @ band))
        # The largest singular value of noise; with equal variances, the Marchenko-Pastur edge.
        edge = variances.sum().sqrt() + ((frames - 1) * variances.max()).sqrt()
        found = values > (1 + _LEVEL_ERROR) * edge * levels.sqrt()[:, None]
        courses = torch.cat([courses, vectors * found[:, None]], 2)
        live = courses.any(1)
        order = live.byte().argsort(dim=1, descending=True, stable=True)
        courses = courses.take_along_dim(order[:, None, : max(1, int(live.sum(1).max()))], 2)
    return courses


def _missed(
    white: Tensor, traces: Tensor, shapes: Tensor, whitening: Whitening, levels: Tensor
) -> Tensor:
    """The energy a frame that is no noise, in what the components leave at low frequencies."""
    frames, rank, found = white.shape[1], traces.any(1).sum(1), []
    for low in whitening.subbands()[:-1]:
        left = (white[low].flatten(2) - traces @ shapes[low].flatten(2)).square_().sum((1, 2))
        noise = levels * whitening.variances[low].sum()
        # The mean and the fit have taken some noise with them; the shapes only what they kept.
        fitted = shapes[low].flatten(2).square().sum((1, 2)) + rank * noise / frames
        expected = noise * (1 - 1 / frames) - fitted / 2
        chance = _LEVEL_ERROR * noise + (noise / (2 * frames)).sqrt()
        found.append(left / frames - expected - chance)
    return torch.stack(found).amax(0).clamp_(min=0)


def _principal(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The squared singular values of each matrix, rising, and its left singular vectors.

    These problems are small, and the host solves them in double precision.
    """
    squares, vectors = torch.linalg.eigh((rows @ rows.mT).cpu().double())
    return squares.clamp_(min=0).to(rows), vectors.to(rows)


def _leading(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Left singular vectors and values: all of small matrices, and else the largest."""
    rows, columns = matrices.shape[1:]
    if rows <= min(columns, _EXACT):
        squares, vectors = _principal(matrices)
        return vectors, squares.sqrt_()
    if columns <= _EXACT:
        squares, right = _principal(matrices.mT)
        values = squares.clamp_(min=1e-12).sqrt_()
        return matrices @ right / values[:, None], values
    seeded = torch.Generator().manual_seed(0)
    span = torch.randn(rows, _SKETCHED, generator=seeded, dtype=torch.float32, device="cpu")
    for _ in range(_POWER_STEPS):
        span = torch.linalg.qr((matrices @ (matrices.mT @ span.to(matrices))).cpu()).Q
    span = span.to(matrices)
    vectors, values = _leading(span.mT @ matrices)
    return span @ vectors, values
