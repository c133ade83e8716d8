"""Take a smooth phase off each slice of a complex image, and put it back afterwards."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from ..pipeline.piece import Piece
from ..pipeline.request import Request
from ..pipeline.series import Series
from .base import Correction

_POWERS = ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))  # of the row and of the column
_COHERENT = 30  # a peak's power over the mean power; noise reaches about the log of its size
_STEEP, _UNLIKE = 0.04, 0.15  # radians from pixel to pixel, and from slice to slice
_CELLS = 24


@dataclass(frozen=True, eq=False)
class Phase(Correction):
    """Under a ramp of phase, as motion leaves in MRI, both parts are fine stripes that differ from
    slice to slice. A turn of the phase leaves the noise as it is, and makes them a picture again.

    `terms`, (images, C, slices, 6), are those of a quadratic in the row and the column, which both
    run from −1 to 1 over the `plane`.
    """

    terms: Tensor = field(repr=False)
    plane: tuple[int, ...]

    name = "phase ramps"

    @classmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        count, channels, *sizes = series.shape
        if not (series.like.is_complex() and request.strength) or len(sizes) < 2:
            return None
        *depth, height, width = sizes
        if min(height, width) < 8:
            return None
        terms = np.zeros((count, channels, math.prod(depth), len(_POWERS)))
        for image, index in itertools.product(range(count), range(math.prod(depth))):
            starts = (image, index) if depth else (image,)
            region = *(slice(n, n + 1) for n in starts), slice(0, height), slice(0, width)
            planes = series.read(region).with_nan().reshape(channels, height, width)
            for channel, plane in enumerate(planes.numpy(force=True)):
                terms[image, channel, index] = _fitted(np.where(np.isfinite(plane), plane, 0))
        return cls(torch.from_numpy(terms), (height, width)) if _matters(terms, sizes) else None

    def apply(self, piece: Piece) -> Piece:
        turn = self._turn(piece).conj()
        init = None if piece.init is None else piece.init * turn
        return piece.but(values=piece.values * turn, init=init)

    def revert(self, result: Tensor, before: Piece, after: Piece) -> Tensor:
        return result.mul_(self._turn(before))

    def _turn(self, piece: Piece) -> Tensor:
        images, *depth, rows, columns = piece.region
        terms = self.terms[images, list(piece.channels), depth[0] if depth else slice(None)]
        down, across = (_places(size) for size in self.plane)
        basis = torch.from_numpy(_basis(down[rows], across[columns]))
        real = piece.values.real
        angles = torch.tensordot(terms.to(real), basis.to(real), 1).reshape(real.shape)
        return torch.polar(angles.new_ones(()), angles)

    def facts(self) -> dict[str, Any]:
        slopes = self.terms[..., 1:3] * 2 / self.terms.new_tensor(self.plane)
        return {"steepest_radians_per_pixel": float(slopes.abs().max())}


def _places(size: int) -> np.ndarray:
    return (2 * np.arange(size) + 1) / size - 1


def _basis(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    return np.stack([np.outer(down**a, across**b) for a, b in _POWERS])


def _fitted(plane: np.ndarray) -> np.ndarray:
    """The terms under which a slice adds up best, or zeros if it shows nothing but noise."""
    terms, sizes = np.zeros(len(_POWERS)), np.array(plane.shape)
    power = np.square(np.abs(fft.fft2(plane / (np.abs(plane).max() or 1))))
    if not power.max() > _COHERENT * power.mean():
        return terms
    peak = np.unravel_index(power.argmax(), power.shape)
    terms[1:3] = math.pi * ((peak + sizes // 2) % sizes - sizes // 2)
    down, across = (_places(size) for size in plane.shape)
    level = plane * np.outer(np.exp(-1j * terms[1] * down), np.exp(-1j * terms[2] * across))

    # What is left turns slowly, so the sums over cells show it, and with little noise.
    starts = [np.arange(0, size, max(2, size // _CELLS)) for size in plane.shape]
    cells = np.add.reduceat(np.add.reduceat(level, starts[0], 0), starts[1], 1).ravel()
    middles = [
        np.add.reduceat(places, at) / np.diff(at, append=len(places))
        for places, at in zip((down, across), starts, strict=True)
    ]
    basis = _basis(*middles).reshape(len(_POWERS), -1)
    weights = np.square(np.abs(cells) / np.abs(cells).max())
    rest = np.zeros(len(_POWERS))
    rest[0] = np.angle(cells.sum())
    normal = (basis * weights) @ basis.T + 1e-4 * weights.sum() * np.eye(len(_POWERS))
    for _ in range(12):
        misses = np.sin(np.angle(cells) - rest @ basis)
        rest += np.linalg.solve(normal, basis @ (weights * misses))
    return terms + rest


def _matters(terms: np.ndarray, sizes: list[int]) -> bool:
    """Whether some slice's phase is steep, or differs from that of the next."""
    slopes = np.abs(terms[..., 1:3]) * 2 / sizes[-2:]
    if slopes.max() > _STEEP:
        return True
    corners = np.array([-0.5, 0, 0.5])
    phases = terms @ _basis(corners, corners).reshape(len(_POWERS), -1)
    shown = np.abs(terms).sum(-1) > 0
    turns = np.angle(np.exp(1j * np.diff(phases, axis=2)))[shown[..., 1:] & shown[..., :-1]]
    return bool(len(turns) and np.abs(turns).mean() > _UNLIKE)
