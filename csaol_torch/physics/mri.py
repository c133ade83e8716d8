"""Magnetic resonance imaging on a Cartesian grid."""

import torch
from torch import Tensor

from ..core.tensors import Array, as_float
from .linear import Physics, as_mask


class CartesianMRI(Physics):
    """The samples of an image's orthonormal Fourier transform where `mask` is True.

    `mask` fits the last `spatial_dims` axes; a vector picks columns. The zero frequency is in the
    middle, or with `centered=False` first. `coils` are sensitivities (coils, *spatial), which add
    an axis before the spatial ones. With `real`, the image is known to have no phase. A soft or
    learnable mask multiplies each sample.

    >>> mri = CartesianMRI(torch.ones(4, dtype=torch.bool))
    >>> mri.A(torch.ones(4, 4))[2].abs()
    tensor([0., 0., 4., 0.])
    """

    mask: Tensor
    coils: Tensor | None

    def __init__(
        self,
        mask: Array,
        *,
        spatial_dims: int = 2,
        coils: Array | None = None,
        centered: bool = True,
        real: bool = False,
    ) -> None:
        super().__init__()
        self._hold("mask", as_mask(mask))
        self._hold("coils", None if coils is None else as_float(coils))
        self.axes, self.centered, self.real = tuple(range(-spatial_dims, 0)), centered, real

    def _transform(self, values: Tensor, inverse: bool) -> Tensor:
        values = torch.fft.ifftshift(values, self.axes) if self.centered else values
        values = (torch.fft.ifftn if inverse else torch.fft.fftn)(
            values, dim=self.axes, norm="ortho"
        )
        return torch.fft.fftshift(values, self.axes) if self.centered else values

    def _mask_for(self, values: Tensor) -> Tensor:
        sizes = zip(reversed(self.mask.shape), reversed(values.shape), strict=False)
        if any(size not in (1, wanted) for size, wanted in sizes):
            raise ValueError(
                f"the mask has shape {tuple(self.mask.shape)}, but the data {tuple(values.shape)}"
            )
        return self.mask.to(values.device, values.real.dtype)

    def _seen_by_coils(self, x: Tensor) -> Tensor:
        return x if self.coils is None else x.unsqueeze(self.axes[0] - 1) * self.coils.to(x.device)

    def _combined(self, x: Tensor) -> Tensor:
        if self.coils is not None:
            x = (x * self.coils.to(x.device).conj()).sum(self.axes[0] - 1)
        return x.real if self.real else x

    def A(self, x: Tensor) -> Tensor:
        spectrum = self._transform(self._seen_by_coils(x), False)
        return spectrum * self._mask_for(spectrum)

    def A_adjoint(self, y: Tensor) -> Tensor:
        return self._combined(self._transform(y * self._mask_for(y), True))

    def normal(self, x: Tensor) -> Tensor:
        """A convolution: it needs no shifts, and no transform along a whole readout."""
        seen = self._seen_by_coils(x)
        mask = self._mask_for(seen)
        axes = [axis for axis in self.axes if -axis <= mask.ndim and mask.shape[axis] > 1]
        if not axes or type(self).A is not CartesianMRI.A:
            return super().normal(x)
        gains = (torch.fft.ifftshift(mask, axes) if self.centered else mask).square()
        return self._combined(torch.fft.ifftn(torch.fft.fftn(seen, dim=axes) * gains, dim=axes))
