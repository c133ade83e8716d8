"""The analysis operator: a bank of unit-norm filters, separable or not."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..core import multilinear, oblique
from ..core.provenance import Recorded
from ..core.tensors import Array, as_float, by_parts, require_finite


class AnalysisOperator(Recorded):
    """A separable analysis operator Ω = Ω₁ ⊗ … ⊗ Ωₜ: a bank of unit-norm filters on patches.

    `patch_shape` gives the taps along each of one to three axes. `filters` gives the rows of each
    factor, or as one integer the rows of a single dense factor. By default each axis has one filter
    more than it has taps. The parameters are plain matrices and `factors` normalises their rows, so
    any optimizer can train them.

    >>> op = AnalysisOperator(patch_shape=(7, 7), filters=(8, 8))
    >>> op(torch.randn(500, 7, 7)).shape, op.matrix().shape
    (torch.Size([500, 8, 8]), torch.Size([64, 49]))
    """

    def __init__(
        self,
        patch_shape: Sequence[int] = (7, 7),
        filters: Sequence[int] | int | None = None,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.patch_shape = tuple(int(taps) for taps in patch_shape)
        if not 1 <= len(self.patch_shape) <= 3 or min(self.patch_shape) < 1:
            raise ValueError(f"patch_shape must be one to three positive sizes, not {patch_shape}")
        if filters is None:
            filters = [taps + 1 if taps > 1 else 1 for taps in self.patch_shape]
        if isinstance(filters, Sequence):
            self.filters, columns = tuple(int(count) for count in filters), self.patch_shape
        else:
            self.filters, columns = (int(filters),), (math.prod(self.patch_shape),)
        if len(self.filters) != len(columns) or min(self.filters) < 1:
            raise ValueError(
                f"filters must be a positive count, or one for each axis of {self.patch_shape}, "
                f"not {filters}"
            )
        self.weights = nn.ParameterList(
            torch.empty(shape, device=device, dtype=dtype)
            for shape in zip(self.filters, columns, strict=True)
        )
        _require_real(self.weights[0])
        self.reset_parameters()

    @classmethod
    def from_factors(
        cls, factors: Sequence[Array], *, patch_shape: Sequence[int] | None = None
    ) -> Self:
        """An operator with copies of these factors; a single dense one needs its `patch_shape`."""
        matrices = [as_float(factor).detach() for factor in factors]
        shapes = [tuple(matrix.shape) for matrix in matrices]
        if not shapes or any(len(shape) != 2 for shape in shapes):
            raise ValueError(f"factors must be a list of matrices, not of shapes {shapes}")
        for matrix in (matrix for matrix in matrices if not matrix.is_meta):
            _require_real(matrix)
            require_finite(matrix, "a factor")
            if not matrix.any(1).all():
                raise ValueError("a factor has a row of zeros, which cannot have unit length")
        rows, columns = zip(*shapes, strict=True)
        patch = columns if patch_shape is None else tuple(patch_shape)
        if columns not in (patch, (math.prod(patch),)):
            raise ValueError(f"factors of shapes {shapes} do not fit patches of shape {patch}")
        op = cls(patch, rows if columns == patch else rows[0], device="meta")
        op.weights = nn.ParameterList(m.new_empty(m.shape).copy_(m) for m in matrices)
        return op

    def reset_parameters(self, *, seed: int | None = None) -> None:
        """Draw random filters: from `seed`, the same on every device, or from torch's generator."""
        if self.weights[0].is_meta:  # arithmetic there costs torch seconds of imports
            return
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        with torch.no_grad():
            for weight in self.weights:
                device = weight.device if seed is None else "cpu"
                drawn = torch.randn(weight.shape, generator=generator, device=device)
                weight.copy_(oblique.normalize(drawn.to(weight)))

    @property
    def factors(self) -> list[Tensor]:
        """The factors with unit rows; gradients flow through them to the parameters."""
        return [oblique.normalize(weight) for weight in self.weights]

    def oblique_parameters(self) -> list[Tensor]:
        return list(self.weights)

    @property
    def separable(self) -> bool:
        return len(self.filters) == len(self.patch_shape)

    @property
    def spatial_dims(self) -> int:
        return len(self.patch_shape)

    @property
    def filter_count(self) -> int:
        """m, the number of rows of Ω."""
        return math.prod(self.filters)

    @property
    def tap_count(self) -> int:
        """p, the number of columns of Ω."""
        return math.prod(self.patch_shape)

    def matrix(self) -> Tensor:
        """Ω as an m×p matrix on row-major flattened patches."""
        return multilinear.kronecker(self.factors)

    def factors_for(self, values: Tensor) -> list[Tensor]:
        """The factors in the precision of real `values`, which must be on the same device."""
        if values.device != self.weights[0].device:
            raise ValueError(
                f"the input is on {values.device}, but the operator is on {self.weights[0].device}"
            )
        _require_real(self.weights[0])
        return [oblique.normalize(weight.to(values.dtype)) for weight in self.weights]

    def forward(self, patches: Tensor) -> Tensor:
        """Responses: (..., *patch_shape) to (..., *filters)."""
        patches = _ending_in(patches, self.patch_shape, "patches")
        patches = patches if self.separable else patches.flatten(-self.spatial_dims)
        return by_parts(lambda part: multilinear.multiply(part, self.factors_for(part)), patches)

    def adjoint(self, responses: Tensor) -> Tensor:
        """The transpose: (..., *filters) to (..., *patch_shape)."""
        patches = by_parts(
            lambda part: multilinear.multiply_adjoint(part, self.factors_for(part)),
            _ending_in(responses, self.filters, "responses"),
        )
        return patches if self.separable else patches.unflatten(-1, self.patch_shape)

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs to build an operator of this shape."""
        filters = list(self.filters) if self.separable else self.filters[0]
        return {"patch_shape": list(self.patch_shape), "filters": filters}

    def extra_repr(self) -> str:
        filters = self.filters if self.separable else self.filters[0]
        return f"patch_shape={self.patch_shape}, filters={filters}"


def _require_real(filters: Tensor) -> None:
    if filters.is_complex():
        raise ValueError(
            "filters must be real, not complex; give their real and imaginary parts as two filters"
        )


def _ending_in(values: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
    if tuple(values.shape[-len(shape) :]) != shape:
        raise ValueError(f"{name} must end in the shape {shape}, but have {tuple(values.shape)}")
    return as_float(values)


def require_images(images: Tensor, patch_shape: tuple[int, ...], name: str = "images") -> Tensor:
    """`images` as floats, if they are (B, C, *spatial) with the patches' spatial axes."""
    images = as_float(images)
    if images.ndim != len(patch_shape) + 2 or 0 in images.shape[1:]:
        raise ValueError(
            f"{name} must be (batch, channels) and {len(patch_shape)} spatial axes for patches of "
            f"shape {patch_shape}, but have the shape {tuple(images.shape)}"
        )
    return images
