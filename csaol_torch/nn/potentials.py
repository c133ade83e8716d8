"""The potentials ψ of a prior on plain torch: their values, slopes and largest curvature."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels.choice import is_eager

POTENTIALS = ("l1", "huber", "log")
Own = Callable[[Tensor], Tensor]
Potential = str | Own


def require_potential(potential: Potential) -> None:
    if not callable(potential) and potential not in POTENTIALS:
        raise ValueError(
            f"potential must be one of {', '.join(POTENTIALS)}, or a function, not {potential!r}"
        )


def values(potential: Potential, z: Tensor, scale: Tensor) -> Tensor:
    """ψ of responses (B, C, filters, pixels)."""
    if callable(potential):
        if (found := potential(z / scale)).shape != z.shape:
            raise ValueError(
                f"a potential must return a value for each response, but made {tuple(z.shape)} "
                f"into {tuple(found.shape)}"
            )
        return found
    if potential == "log":
        return torch.log1p((z / scale).square())
    if potential == "huber":
        near = z.clamp(-scale, scale)
        return near * (z - near / 2) / scale
    return z.abs()


def slopes(potential: Potential, z: Tensor, scale: Tensor) -> Tensor:
    """ψ′, which can be differentiated in turn. For complex z it is the gradient of ψ(|z|)."""
    if z.is_complex():
        modulus = (z.real.square() + z.imag.square() + torch.finfo(z.dtype).tiny ** 0.5).sqrt()
        return z * (slopes(potential, modulus, scale) / modulus)
    if not is_eager(z):
        return torch.func.grad(lambda at: values(potential, at, scale).sum())(z)
    # `torch.func` cannot run under checkpointing, and autograd cannot be traced.
    learns = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        at = z if learns and z.requires_grad else z.detach().clone().requires_grad_()
        total = values(potential, at, scale.clone()).sum()
        return torch.autograd.grad(total, at, create_graph=learns)[0]


@torch.no_grad()
def curvature(potential: Potential, scale: float, filters: int, like: Tensor) -> float:
    """The bound on |ψ″|. A function's is read off its slopes, out to a thousand scales."""
    if not callable(potential):
        return 1 / scale if potential == "huber" else 2 / scale**2
    positive = torch.logspace(-3, 3, 200, dtype=like.dtype, device=like.device)
    points = torch.cat([-positive.flip(0), positive])
    found = slopes(potential, points.expand(1, 1, filters, -1), points.new_ones(()))
    return float((found.diff() / points.diff()).abs().max()) / scale**2
