"""Scores of restored images and of learned filters."""

from typing import Any

import torch

from . import oblique
from .tensors import Array, as_batch, as_float, require_finite, require_positive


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


def _unit_rows(filters: Any, name: str) -> torch.Tensor:
    matrix = as_float(filters.matrix() if hasattr(filters, "matrix") else filters)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be an operator or a matrix, not {tuple(matrix.shape)}")
    require_finite(matrix, name)
    if not matrix.any(1).all():
        raise ValueError(f"{name} has a row of zeros")
    return oblique.normalize(matrix.detach().cpu().double())


def matched_cosines(learned: Any, truth: Any) -> torch.Tensor:
    """|cos| between each row of `truth` and its partner in the best one-to-one matching.

    Both are operators or matrices. A row that is left without a partner gets 0.
    """
    from scipy.optimize import linear_sum_assignment

    found, wanted = _unit_rows(learned, "learned"), _unit_rows(truth, "truth")
    if found.shape[1] != wanted.shape[1]:
        raise ValueError(
            f"the rows of {tuple(found.shape)} and {tuple(wanted.shape)} differ in length"
        )
    cosines = (wanted @ found.T).abs().clamp(max=1)
    rows, columns = linear_sum_assignment(cosines.numpy(), maximize=True)
    matched = cosines.new_zeros(len(wanted))
    matched[rows] = cosines[rows, columns]
    return matched


def recovery_error(learned: Any, truth: Any) -> float:
    """H(C): the sum of 1 − |cos| over `matched_cosines`, so order and signs do not count.

    >>> recovery_error(-torch.eye(3).flip(0), torch.eye(3))
    0.0
    """
    return float((1 - matched_cosines(learned, truth)).sum())
