"""Fused CPU kernels, compiled on first use for the vector width of the machine."""

from typing import Any

import torch

from ..spec import DenseStage, stage_of
from .correlation import correlate, correlate_adjoint, correlate_filters
from .resizing import pooled, with_enlarged
from .sampling import sample
from .sweep import stage_backward, stage_forward, step_backward, step_forward
from .training import descend, evaluate

__all__ = [
    "correlate",
    "correlate_adjoint",
    "correlate_filters",
    "descend",
    "evaluate",
    "pooled",
    "pursue",
    "sample",
    "serves",
    "stage_backward",
    "stage_forward",
    "step_backward",
    "step_forward",
    "with_enlarged",
]


def serves(operation: str, device: torch.device, *case: Any) -> bool:
    if operation != "step":
        return True
    _, _, kind, *shape = case
    stage = stage_of(kind, shape)
    return not isinstance(stage, DenseStage) or stage.in_blocks


def pursue(*arguments: Any, **options: Any) -> Any:
    """This one kernel is numba's, whose import the others should not wait for."""
    from . import pursuit

    return pursuit.pursue(*arguments, **options)
