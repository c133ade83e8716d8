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
    """Peak signal-to-noise ratio in dB: 10·log₁₀(peak² / mean squared error).

    `image` and `reference` have one shape, and may be complex. `peak` is the range of the data in
    their units: 255 for 8 bits, or 1 for values from 0 to 1. The mean is over the whole array,
    batch included, and nothing is clipped.

    >>> round(psnr(torch.full((4, 4), 25.5), torch.zeros(4, 4)), 3)
    20.0
    """
    first, second = _pair(image, reference, peak)
    return float(10 * torch.log10(peak**2 / (first - second).abs().double().square().mean()))


def ssim(image: Array, reference: Array, *, peak: float = 255.0, spatial_dims: int = 2) -> float:
    """Structural similarity (SSIM), averaged over images and channels; 1 if they are equal.

    `image` and `reference` have one shape, with `spatial_dims` spatial axes of at least 11 pixels.
    `peak` is the range of the data in their units. The window is a Gaussian of σ = 1.5 pixels, as
    in Wang, Bovik, Sheikh and Simoncelli (2004).
    """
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
    """Cosine similarity of each row of `truth` to its partner under the optimal assignment.

    `learned` and `truth` are operators, or matrices with a filter or an atom in each row. Rows are
    matched one to one so that the sum of |cos| is greatest, so their order, sign and length do not
    count. A row that is left without a partner gets 0.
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
    """The paper's recovery error H(C): the sum of 1 − |cos| over `matched_cosines`.

    `learned` and `truth` are operators or matrices. It is 0 if they have the same rows up to order
    and sign, and at most the number of rows of `truth`.

    >>> recovery_error(-torch.eye(3).flip(0), torch.eye(3))
    0.0
    """
    return float((1 - matched_cosines(learned, truth)).sum())
