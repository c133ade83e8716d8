"""Fused CPU kernels, compiled by numba for the vector width of the machine."""

from .correlation import correlate, correlate_adjoint, correlate_filters
from .pursuit import pursue
from .sampling import sample
from .sweep import stage_backward, stage_forward
from .training import descend, evaluate

__all__ = [
    "correlate",
    "correlate_adjoint",
    "correlate_filters",
    "descend",
    "evaluate",
    "pursue",
    "sample",
    "stage_backward",
    "stage_forward",
]
