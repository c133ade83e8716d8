"""Fused CUDA kernels. Use one only if `serves` says so: that checks it on first use.

The separable stage is CUDA C++, which NVRTC builds. The others need Triton, and import it late.
"""

import importlib
from typing import Any

from torch import Tensor

from ..spec import AnyStage, Stage
from . import separable
from .checks import serves
from .separable import stage_backward, stage_forward

__all__ = ["serves", "stage_backward", "stage_forward", "step_backward", "step_forward"]
_IN_TRITON = {"sample": "sampling", "evaluate": "objective", "descend": "training"}


def _with_triton(module: str) -> Any:
    return importlib.import_module(f"{__name__}.with_triton.{module}")


def __getattr__(name: str) -> Any:
    if name not in _IN_TRITON:
        raise AttributeError(f"the cuda backend has no {name}")
    return getattr(_with_triton(_IN_TRITON[name]), name)


def _stepper(stage: AnyStage) -> Any:
    return separable if isinstance(stage, Stage) else _with_triton("patches")


def step_forward(
    y: Tensor, removed: Tensor, previous: Tensor, weights: Tensor, stage: AnyStage, *lattice: int
) -> Tensor:
    return _stepper(stage).step_forward(y, removed, previous, weights, stage, *lattice)


def step_backward(
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: AnyStage,
    *lattice: int,
) -> tuple[Tensor, Tensor, Tensor]:
    return _stepper(stage).step_backward(gradient, y, removed, previous, weights, stage, *lattice)
