"""Save and load models of every architecture, the reconstructor included.

A reconstructor opens its own denoiser by name, so it lies between this module and `file_format`.
"""

from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from ..core.files import PathLike
from . import (
    file_format,
    reconstructor,  # noqa: F401 (it registers its architecture)
)
from .defaults import default_model, is_speed
from .file_format import Model
from .file_format import shipped_models as shipped_models


def save(
    model: Model,
    path: PathLike,
    *,
    training: Mapping[str, Any] | None = None,
    state: Mapping[str, Any] | None = None,
) -> None:
    """Write a model to a safetensors file, atomically and with a checksum.

    `model` is an operator, a network or a module of a registered class, with finite weights.
    `training` says how it was trained, and defaults to its `provenance`. `state` makes the file a
    checkpoint: it holds what a training run needs to resume, as nested tensors and JSON values.
    """
    file_format.write(model, path, training, state)


def load(path_or_name: PathLike, *, device: torch.device | str = "cpu") -> Any:
    """Read a model from a safetensors file or a checkpoint, or a shipped model by its name.

    "fast" and "best" are the shipped models for grey pictures. The weights go to `device`, and
    `model.provenance` says how they were trained. No code is unpickled or imported, so a class of
    your own must be registered first.

    >>> load("operator-v1").matrix().shape
    torch.Size([64, 49])
    """
    if path_or_name is not None and is_speed(path_or_name):
        path_or_name = default_model(path_or_name)
    return file_format.read(path_or_name)[0].to(device)


def load_with_state(path: PathLike) -> tuple[Model, Any]:
    """A model, and the `state` that it was saved with or None."""
    return file_format.read(path)


def is_model_file(path: PathLike) -> bool:
    """Whether the header is that of a model or a checkpoint, of any version."""
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") == "csaol_torch"
    except SafetensorError:
        return False
