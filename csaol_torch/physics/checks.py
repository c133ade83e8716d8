"""Tests of a physics on a random probe: that it is linear, and that its transpose is one."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.solvers import inner
from ..core.tensors import working_dtype

_DOUBTFUL_ADJOINT = 0.02  # tomography's projectors often have a smaller mismatch
_WRONG_ADJOINT = 0.3
_NOT_LINEAR = 0.02  # of the measurements' length; half precision stays below it


@torch.no_grad()
def require_linear(A: Callable[[Tensor], Any], probe: Tensor, measured: Any, image: Tensor) -> None:
    """Test A(s·probe − image) = s·A(probe) − A(image), at the scale s of that image."""
    scale = float(image.abs().max()) or 2.0
    given = _flat(measured), _flat(A(image)) / scale, _flat(A(scale * probe - image)) / scale
    of_probe, of_image, of_both = given
    lengths = torch.stack(
        [each.norm() for each in (of_probe, of_probe - of_image - of_both, *given[1:])]
    )
    length, excess, *others = lengths.tolist()
    if not 0 < length < math.inf:
        raise ValueError("physics.A gives zero for every image, or values that are not finite")
    if not excess <= _NOT_LINEAR * max(length, *others):
        raise ValueError(
            "physics.A is not linear: A(a − b) differs from A(a) − A(b); an offset belongs in y, "
            "and noise in sigma"
        )


@torch.no_grad()
def check_adjoint(probe: Tensor, measured: Any, returned: Tensor, strict: bool) -> None:
    """Test ‖Ax‖² = ⟨x, AᵀAx⟩. Unless `strict`, it only warns."""
    ratio = float(inner(probe, returned).sum() / _flat(measured).norm().square())
    message = f"physics.A_adjoint is not the transpose of A: ⟨x, AᵀAx⟩ is {ratio:.3g} times ‖Ax‖²"
    if strict and not abs(ratio - 1) < _WRONG_ADJOINT:
        raise ValueError(message)
    if not abs(ratio - 1) < _DOUBTFUL_ADJOINT:
        warnings.warn(message, stacklevel=2)


def _flat(measurements: Any) -> Tensor:
    """The real numbers of a tensor, or of a list of them."""
    parts = [measurements] if isinstance(measurements, Tensor) else list(measurements)
    real = (
        torch.view_as_real(part.resolve_conj()) if part.is_complex() else part for part in parts
    )
    values = torch.cat([part.flatten() for part in real])
    return values.to(working_dtype(values.dtype))
