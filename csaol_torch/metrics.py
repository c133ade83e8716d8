"""Scores of restored images."""

import torch

from .tensors import Array, as_batch, as_float, require_positive


def _pair(image: Array, reference: Array, peak: float) -> tuple[torch.Tensor, torch.Tensor]:
    require_positive(peak=peak)
    first, second = as_float(image).detach().cpu(), as_float(reference).detach().cpu()
    if first.shape != second.shape:
        raise ValueError(f"the shapes {tuple(first.shape)} and {tuple(second.shape)} differ")
    return first, second


def psnr(image: Array, reference: Array, *, peak: float = 255.0) -> float:
    """10·log₁₀(peak² / mean squared error), in dB, over the whole array.

    >>> round(psnr(torch.full((4, 4), 25.5), torch.zeros(4, 4)), 3)
    20.0
    """
    first, second = _pair(image, reference, peak)
    return float(10 * torch.log10(peak**2 / (first - second).abs().double().square().mean()))


def ssim(image: Array, reference: Array, *, peak: float = 255.0, spatial_dims: int = 2) -> float:
    """Structural similarity with a Gaussian window of width 1.5, averaged over the channels."""
    from skimage.metrics import structural_similarity

    first, second = (
        as_batch(values, spatial_dims).flatten(0, 1).double().numpy()
        for values in _pair(image, reference, peak)
    )
    return float(
        structural_similarity(
            first,
            second,
            data_range=peak,
            channel_axis=0,
            gaussian_weights=True,
            use_sample_covariance=False,
        )
    )
