"""From what a user gives as `model=` to a denoiser on the image's device."""

import copy
import functools
import os
from typing import Any

import torch
from torch import Tensor

from ..core.files import PathLike
from ..nn.operator import AnalysisOperator
from ..nn.reuse import freeze
from ..nn.ridge import RidgePrior
from .defaults import AND, Speed, default_model, is_speed
from .files import load, shipped_models
from .frames import FrameDenoiser
from .protocol import Denoiser, first_weight, traits_of
from .proximal import ProximalDenoiser, RidgeDenoiser
from .reconstructor import UnrolledReconstructor

_RIDGE_TOLERANCE = 0.01  # about the share of the removed noise by which a result may be off

Choice = Denoiser | AnalysisOperator | PathLike | None
Resolved = Denoiser | Speed

_SHIPPED: dict[int, Any] = {}  # by identity; their weights never change, so copies stay true


@functools.cache
def shipped(name: str) -> Any:
    """A shipped model that is loaded once, and never handed to the user."""
    with torch.inference_mode(False):
        model = FrameDenoiser(*map(shipped, name.split(AND))) if AND in name else load(name)
    _SHIPPED[id(model)] = model
    freeze(model)
    return model


@functools.cache
def _shipped_on(identity: int, device: torch.device, dtype: torch.dtype) -> Any:
    with torch.inference_mode(False):
        model = copy.deepcopy(_SHIPPED[identity]).to(device, dtype)
    freeze(model)
    return model


def resolve(choice: Choice, *, with_physics: bool = False) -> Any:
    """The model that an operator, a name or a path stands for. A speed stays as it is."""
    if is_speed(choice):
        return choice
    model = shipped(choice) if isinstance(choice, str) and choice in shipped_models() else choice
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not callable(model):
        raise TypeError(
            "model must be an AnalysisOperator, a network or function of (x, sigma), a name or a "
            f"path, not {type(model).__name__}"
        )
    if isinstance(model, UnrolledReconstructor) and not with_physics:
        raise ValueError(
            "the model is a reconstructor, and needs a physics; it can deblur, upscale or inpaint"
        )
    if isinstance(model, RidgePrior):
        return RidgeDenoiser(model, _RIDGE_TOLERANCE)
    return ProximalDenoiser(model) if isinstance(model, AnalysisOperator) else model


def require_suits(model: Resolved, channels: int, spatial_dims: int) -> None:
    """Raise unless the model can take an image with these channels and axes."""
    traits = traits_of(model)
    if is_speed(model) and spatial_dims == 1:
        raise ValueError("no shipped model is for signals with one axis; learn one and pass it")
    if (traits.spatial_dims or spatial_dims) > spatial_dims:
        raise ValueError(
            f"the model is for {traits.spatial_dims} spatial axes, but the image has {spatial_dims}"
        )
    if traits.channels not in (None, 1, channels):
        raise ValueError(
            f"the model is for {traits.channels} channels, but the image has {channels}"
        )


def placed(model: Resolved, batch: Tensor) -> Denoiser:
    """The model on the batch's device and in its precision. A speed picks one by the shape."""
    chosen: Any = model
    if is_speed(model):
        deep = batch.ndim == 5 and batch.shape[2] > 1
        chosen = shipped(default_model(model, colour=batch.shape[1] == 3, deep=deep))
    first, wanted = first_weight(chosen), (batch.device, batch.dtype.to_real())
    if first is None or (first.device, first.dtype) == wanted:
        return chosen
    if id(chosen) in _SHIPPED:
        return _shipped_on(id(chosen), *wanted)
    if not torch.is_grad_enabled():
        return copy.deepcopy(chosen).to(*wanted)
    # The copy's weights are casts of the user's own, so that gradients reach those.
    casts = {
        id(held): held.to(batch.device, wanted[1] if held.is_floating_point() else None)
        for held in (*chosen.parameters(), *chosen.buffers())
    }
    return copy.deepcopy(chosen, casts)
