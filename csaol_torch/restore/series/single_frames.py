"""What a factor along time cannot serve is left to the model, frame by frame."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...core.cells import Cells
from ...core.smoothing import blurred
from ..corrections.holes import Holes
from ..corrections.variance_stabilisation import VarianceStabilisation
from ..pipeline.piece import Piece
from ..pipeline.step import Inner
from ..registration.tracking import runs_of
from .unit_noise import photon_values, unit_noise, with_unit_noise

_TOGETHER = 24  # frames; a model holds several copies of what it gets
_CELL = (16, 16)  # pixels
_NOTICEABLE = 0.005  # of the noise's variance


def add_finest_detail(result: Tensor, lost: Tensor, frames: Piece, inner: Inner) -> None:
    """Interpolation cannot carry detail near the Nyquist frequency. Where it has `lost` much of
    the `result`, more is missing, and the model finds that in each frame's residual."""
    noise, cells = frames.noises[0], Cells(_CELL, frames.origin[-2:], result.shape[-2:])
    variance = noise.level_variance(result.mean(0))
    ratios = cells.sums(lost.square_().mean(0)) / cells.sums(variance).clamp(min=1e-30)
    if not (weights := (ratios / _NOTICEABLE - 1).clamp_(0, 1)).any():
        return
    least = photon_values(noise, len(variance)).square().to(result) + 1e-30
    for cut, some in _in_runs(frames):
        sigma = blurred(noise.level_variance(result[cut]), 3, 2)
        sigma.add_(least.view(-1, *[1] * (result.ndim - 2))).sqrt_()
        residual = (some.values - result[cut]).div_(sigma)
        residual = residual if some.valid is None else torch.where(some.valid, residual, 0)
        found = inner(with_unit_noise(some, residual, unit_noise(noise))).values
        result[cut].addcmul_(found, sigma.mul_(cells.spread(weights)))


def blend_in(result: Tensor, shares: Tensor, frames: Piece, inner: Inner) -> None:
    """These `shares` of the frames, each denoised as a picture, go into the `result`."""
    stabilising = VarianceStabilisation.under(frames.noises)
    for cut, some in _in_runs(frames):
        single = stabilising.around(some, lambda piece: Holes().around(piece, inner))
        result[cut].lerp_(single.values, shares[cut].clamp(0, 1))


def _in_runs(frames: Piece) -> Iterator[tuple[slice, Piece]]:
    count, space = len(frames.values), [slice(None)] * (frames.values.ndim - 2)
    for run in runs_of(range(count), _TOGETHER):
        cut = slice(run.start, run.stop)
        some = frames.cut((cut, *space)).but(noises=frames.noises[cut])
        yield cut, some.within(run.start / count, run.stop / count)
