"""Predict each frame of a group from their motion-compensated temporal mean.

The aligned frames' mean has little noise, so a network for pictures restores it well. What that
leaves is averaged over a few frames at a time and restored in turn, which follows slow change.
The caller then denoises what is left of each frame, and that keeps what lasts one frame.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.smoothing import blurred
from . import warping
from .groups import Group
from .likeness import ALL

# (images, C, *space), whose noise is that of one frame times each image's factor.
Restore = Callable[[Tensor, Tensor], Tensor]

_DETAIL = 15  # pixels: the width of the blur that detail is measured against
_NEARBY = 19  # pixels: the width of the window in which its contrast is fitted
_USUAL_CHANGE = 0.08  # the prior σ of a frame's contrast, as a share of the mean's
CONTRAST_HALO = _DETAIL + _NEARBY - 2
_OUTSIDE = 1e-4  # the weight of a frame's repeated edge, which only keeps the canvas smooth


class _Tile(NamedTuple):
    """A frame with a margin, moved by `offsets` until whole pixels `place` it on the canvas."""

    values: Tensor
    weights: Tensor
    offsets: warping.Offsets
    place: tuple[slice, ...]


def predicted(
    frames: Sequence[Tensor],
    known: Sequence[Tensor] | None,
    group: Group,
    restore: Restore,
    *,
    origin: Sequence[int],
    whole: Sequence[int],
    stride: int | None,
) -> list[Tensor]:
    """For the region (C, *space) of each frame that starts at `origin`, in frames of size `whole`.

    `known` is False where a frame has only a stand-in. The means over a few frames lie `stride`
    frames apart; None leaves them out.
    """
    sizes, margin = frames[0].shape[1:], margin_of(group)
    tiles, canvas = _tiles(frames, known, group, origin, whole)
    shares = [_tents(len(frames), group.span or len(frames))]
    if group.span == ALL and stride and len(frames) >= 1.5 * stride:
        shares.append(_tents(len(frames), stride))
    guesses = [torch.zeros_like(tile.values) for tile in tiles]
    for share in shares:
        restored = _restored_means(tiles, guesses, share, canvas, restore)
        for tile, guess, column in zip(tiles, guesses, share.T.tolist(), strict=True):
            for image, part in zip(restored, column, strict=True):
                if part:
                    guess.add_(image[tile.place], alpha=part)
    inner = (slice(None), *(slice(margin, margin + size) for size in sizes))
    return [
        warping.unwarped(guess, tile.offsets)[inner]
        for tile, guess in zip(tiles, guesses, strict=True)
    ]


def with_own_contrast(guess: Tensor, frame: Tensor, levels: Tensor) -> Tensor:
    """The guess, with its local contrast fitted to the frame's: the flux bleaches and flickers.

    Both are (C, *space), and `levels` is the σ of each channel's noise.
    """
    detail, missed = (each - blurred(each, _DETAIL, 2) for each in (guess, frame - guess))
    shared, energy = (blurred(each * detail, _NEARBY, 2) for each in (missed, detail))
    ridge = (levels / (1.5 * _NEARBY * _USUAL_CHANGE)).square() + 1e-30
    return guess.addcmul(detail, shared.div_(energy.add_(ridge)))


def margin_of(group: Group) -> int:
    """How far a warp reads past a frame's edge."""
    if group.displacements is not None:
        return math.ceil(float(group.displacements.abs().max())) + 2
    return 2 if group.shifts.any() else 0


def _tiles(
    frames: Sequence[Tensor],
    known: Sequence[Tensor] | None,
    group: Group,
    origin: Sequence[int],
    whole: Sequence[int],
) -> tuple[list[_Tile], list[int]]:
    """Also the size of the canvas."""
    margin, steps = margin_of(group), group.shifts.round()
    starts = [-margin] * len(origin)
    sizes = [size + 2 * margin for size in frames[0].shape[1:]]
    corners = (steps.amax(0) - steps).int()
    tiles = []
    for n, frame in enumerate(frames):
        offsets = (group.shifts[n] - steps[n]).tolist()
        if group.displacements is not None:
            first = (torch.tensor(origin, device="cpu") - margin - steps[n]).int().tolist()
            field = warping.spread(group.displacements[n].to(frame), whole, first, sizes)
            offsets = [part + offset for part, offset in zip(field, offsets, strict=True)]
        values = warping.warped(warping.cut_out(frame, starts, sizes), offsets)
        weights = warping.covered(frame, starts, sizes, offsets, [0] * len(sizes))[None]
        if known is not None:
            weights = weights * warping.cut_out(known[n], starts, sizes)
        corner = corners[n].tolist()
        place = (slice(None), *(slice(a, a + size) for a, size in zip(corner, sizes, strict=True)))
        tiles.append(_Tile(values, weights.clamp_(min=_OUTSIDE), offsets, place))
    return tiles, [size + most for size, most in zip(sizes, corners.amax(0).tolist(), strict=True)]


def _tents(count: int, stride: int) -> Tensor:
    """(means, frames): each frame's share in the means on either side of it."""
    means = max(1, round(count / stride))
    frames = torch.arange(count, dtype=torch.float64, device="cpu")
    places = ((frames + 0.5) * means / count - 0.5).clamp(0, means - 1)
    return (1 - (places - torch.arange(means, device="cpu")[:, None]).abs()).clamp(min=0)


def _restored_means(
    tiles: Sequence[_Tile],
    guesses: Sequence[Tensor],
    shares: Tensor,
    canvas: Sequence[int],
    restore: Restore,
) -> Tensor:
    """(means, C, *canvas): the means of what the guesses leave, denoised."""
    like = tiles[0].values
    sums = like.new_zeros(len(shares), len(like), *canvas)
    weights, squares = like.new_zeros(2, len(shares), len(tiles[0].weights), *canvas)
    for tile, guess, column in zip(tiles, guesses, shares.T.tolist(), strict=True):
        left = (tile.values - guess).mul_(tile.weights)
        for n, share in enumerate(column):
            if share:
                sums[n][tile.place].add_(left, alpha=share)
                weights[n][tile.place].add_(tile.weights, alpha=share)
                squares[n][tile.place].addcmul_(tile.weights, tile.weights, value=share**2)
    factors = (shares.norm(dim=1) / shares.sum(1)).to(like)
    means = sums / weights.clamp(min=1e-20)
    # Fewer frames meet near the canvas's edges, so detail there is damped to keep σ uniform.
    noise = torch.where(weights > 0, squares.sqrt() / weights, 1)
    damping = (factors.view(-1, *[1] * like.ndim) / noise).clamp_(max=1)
    if damping.min() > 0.99:
        return restore(means, factors)
    smooth = blurred(sums, 7, len(canvas)) / blurred(weights, 7, len(canvas)).clamp_(min=1e-20)
    means = torch.where(weights > 0, means, smooth)
    restored = restore(torch.lerp(smooth, means, damping), factors)
    return torch.lerp(smooth, restored, 1 / damping)
