"""Magnetic resonance imaging on a Cartesian grid."""

import torch
from torch import Tensor

from ..core.tensors import Array, as_float
from .linear import Physics


class CartesianMRI(Physics):
    """The samples of an image's orthonormal Fourier transform where `mask` is True.

    `mask` fits the last `spatial_dims` axes; a vector picks columns. The zero frequency is in the
    middle, or with `centered=False` first. `coils` are sensitivities (coils, *spatial), which add
    an axis before the spatial ones. With `real`, the image is known to have no phase.

    >>> mri = CartesianMRI(torch.ones(4, dtype=torch.bool))
    >>> mri.A(torch.ones(4, 4))[2].abs()
    tensor([0., 0., 4., 0.])
    """

    def __init__(
        self,
        mask: Array,
        *,
        spatial_dims: int = 2,
        coils: Array | None = None,
        centered: bool = True,
        real: bool = False,
    ) -> None:
        self.mask, self.coils = as_float(mask) != 0, None if coils is None else as_float(coils)
        self.axes, self.centered, self.real = tuple(range(-spatial_dims, 0)), centered, real

    def _transform(self, values: Tensor, inverse: bool) -> Tensor:
        values = torch.fft.ifftshift(values, self.axes) if self.centered else values
        values = (torch.fft.ifftn if inverse else torch.fft.fftn)(
            values, dim=self.axes, norm="ortho"
        )
        return torch.fft.fftshift(values, self.axes) if self.centered else values

    def _sampled(self, spectrum: Tensor) -> Tensor:
        sizes = zip(reversed(self.mask.shape), reversed(spectrum.shape), strict=False)
        if any(size not in (1, wanted) for size, wanted in sizes):
            raise ValueError(
                f"the mask has shape {tuple(self.mask.shape)}, but the data {tuple(spectrum.shape)}"
            )
        return spectrum * self.mask.to(spectrum.device)

    def A(self, x: Tensor) -> Tensor:
        if self.coils is not None:
            x = x.unsqueeze(self.axes[0] - 1) * self.coils.to(x.device)
        return self._sampled(self._transform(x, False))

    def A_adjoint(self, y: Tensor) -> Tensor:
        x = self._transform(self._sampled(y), True)
        if self.coils is not None:
            x = (x * self.coils.to(x.device).conj()).sum(self.axes[0] - 1)
        return x.real if self.real else x
