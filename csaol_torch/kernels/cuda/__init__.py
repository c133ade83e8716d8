"""Fused CUDA kernels, in Triton. Use one only if `serves` says so: that checks it on first use."""

from .checks import serves
from .objective import evaluate
from .sampling import sample
from .steps import step_backward, step_forward
from .sweep import stage_backward, stage_forward
from .training import descend

__all__ = [
    "descend",
    "evaluate",
    "sample",
    "serves",
    "stage_backward",
    "stage_forward",
    "step_backward",
    "step_forward",
]
