"""A network's effective receptive field, which is smaller than its filters' widths add up to."""

import math
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from ..core import cosines, multilinear
from ..nn.swamped import locally
from .frames import FrameDenoiser
from .protocol import first_weight, traits_of

# In σ on the probe, by the number of axes. Real images then stay within 0.01 σ. A halo costs a
# volume most, so there the margin is thinner.
TOLERANCE = {1: 5e-3, 2: 5e-3, 3: 8e-3}
_SHORT = 16  # pixels: a receptive field of this radius is not worth measuring
_LONGEST = 256  # pixels of the probe after the cut; half of that for volumes
_BEYOND = 24  # pixels of the probe that are cut off
_ACROSS = {1: 1, 2: 96, 3: 24}  # pixels along the probe's other axes, by the number of axes
_BAR = 12  # pixels: the width of the probe's bars
_known: weakref.WeakKeyDictionary[nn.Module, dict[Any, int]] = weakref.WeakKeyDictionary()


def halo_of(model: Any, *, white: bool) -> int:
    """The overlap that tiles need, under white noise or under any."""
    if isinstance(model, FrameDenoiser):  # a probe in three axes is too small for its second part
        return max(halo_of(part, white=white) for part in (model.volume, model.picture))
    spectra = [None] if white else [None, correlated_spectrum(model)]
    return max(measured_receptive_field(model, spectrum) for spectrum in spectra)


@torch.no_grad()
def measured_receptive_field(model: Any, spectrum: Tensor | None = None) -> int:
    """The distance from a cut at which the result is within `TOLERANCE` of the uncut one.

    The probe is noise on bars as faint as the noise, which run across the cut. A network smooths
    farthest along an edge that it can only just see.
    """
    traits, weight = traits_of(model), first_weight(model)
    radius, dims = traits.reach or 0, traits.spatial_dims
    if radius <= _SHORT or traits.iterative or weight is None or dims is None:
        return radius
    sums = torch.stack([p.sum() for p in model.parameters()] or [weight.sum()]).tolist()
    key = tuple(sums), None if spectrum is None else tuple(spectrum.flatten().tolist())
    known = _known.setdefault(model, {})
    if key not in known:
        extras = {} if spectrum is None else {"spectrum": spectrum.to(weight)}
        with locally():
            found = max(_along(model, axis, weight, extras) for axis in range(2, 2 + dims))
        known[key] = min(radius, math.ceil(found * traits.reach_margin))
    return known[key]


def _along(model: Any, axis: int, like: Tensor, extras: dict[str, Tensor]) -> int:
    traits, generator = traits_of(model), torch.Generator().manual_seed(axis)
    radius, dims, grain = traits.reach or 0, traits.spatial_dims or 2, traits.alignment
    length, beyond = min(radius, _LONGEST // (dims - 1 or 1)), -(-_BEYOND // grain) * grain
    shape = [1, traits.channels or 1, *[_ACROSS[dims]] * dims]
    shape[axis] = length + beyond
    probe = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    if dims > 1:
        across = probe.movedim(3 if axis == 2 else 2, -1)
        across += torch.arange(_ACROSS[dims], device="cpu") // _BAR % 2
    probe, sigma = probe.to(like), like.new_ones([1] * len(shape))
    whole = model(probe, sigma, **extras).narrow(axis, beyond, length)
    errors = (model(probe.narrow(axis, beyond, length), sigma, **extras) - whole).abs()
    wrong = (errors.movedim(axis, 0).flatten(1).amax(1) > TOLERANCE[dims]).nonzero()
    distance = int(wrong.max()) + 1 if len(wrong) else 0
    return radius if distance == length else distance


def correlated_spectrum(model: Any) -> Tensor | None:
    """The power spectrum of strongly correlated noise, under which a network smooths farthest."""
    if not (traits := traits_of(model)).takes_spectrum:
        return None
    dims = traits.spatial_dims or 2
    profile = torch.tensor([8, 6, 4, 2, 0.7, 0.2, 0.05], dtype=torch.float64, device="cpu")
    spectrum = multilinear.kronecker([profile / (profile @ cosines.shares(1))] * dims)
    return spectrum.view([cosines.CELLS] * dims).expand(traits.channels or 1, *[-1] * dims)
