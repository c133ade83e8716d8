"""Model files and training checkpoints: one safetensors file each, with no pickle."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor

from . import __version__
from .files import PathLike, atomic
from .nn.operator import AnalysisOperator
from .nn.unrolled import UnrolledDenoiser

FORMAT_VERSION = 1
Model = AnalysisOperator | UnrolledDenoiser
_ARCHITECTURE_VERSIONS = {"AnalysisOperator": 1, "UnrolledDenoiser": 1}
_PRETRAINED = Path(__file__).parent / "pretrained"


def shipped_models() -> list[str]:
    """The names that `load` takes in place of a path."""
    return sorted(file.stem for file in _PRETRAINED.glob("*.safetensors"))


def save(
    model: Model,
    path: PathLike,
    *,
    training: Mapping[str, Any] | None = None,
    state: Mapping[str, Any] | None = None,
) -> None:
    """Write an operator or a network, whole or not at all.

    `training` says how it was trained, and defaults to what `load` found. `state` makes the file a
    checkpoint: it holds what a training run needs to resume, as nested tensors and JSON values.
    """
    kind = next((k for k in (AnalysisOperator, UnrolledDenoiser) if isinstance(model, k)), None)
    if kind is None:
        raise TypeError(
            f"save takes an AnalysisOperator or an UnrolledDenoiser, not {type(model).__name__}"
        )
    tensors = dict(model.state_dict())
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("the model has NaN or infinite weights, so it was not saved")

    def set_aside(value: object) -> dict[str, str]:
        if not isinstance(value, Tensor):
            raise TypeError(f"{type(value).__name__} cannot be stored in a model file")
        tensors[name := f"state.{len(tensors)}"] = value
        return {"tensor": name}

    metadata = {
        "format": "csaol_torch",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "architecture": kind.__name__,
        "architecture_version": str(_ARCHITECTURE_VERSIONS[kind.__name__]),
        "arguments": json.dumps(model.arguments()),
        "training": json.dumps(dict(training or model.provenance), default=str),
    }
    if state is not None:
        metadata["state"] = json.dumps(state, default=set_aside)
    copies = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    metadata["checksum"] = _checksum(copies)
    with atomic(path) as temporary:
        temporary.write_bytes(serialize(copies, metadata))


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def load(path_or_name: PathLike, *, device: torch.device | str = "cpu") -> Model:
    """Read a model file, a checkpoint or a shipped model. `model.provenance` tells its training.

    >>> load("operator-v1").matrix().shape
    torch.Size([64, 49])
    """
    return load_with_state(path_or_name)[0].to(device)


def load_with_state(path_or_name: PathLike) -> tuple[Model, Any]:
    """A model, and the `state` that it was saved with or None."""
    path = Path(path_or_name)
    if isinstance(path_or_name, str) and path_or_name in shipped_models():
        path = _PRETRAINED / f"{path_or_name}.safetensors"
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is neither a file nor a shipped model ({', '.join(shipped_models())})"
        )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        problem = _refusal(metadata, tensors)
        if not problem:
            return _build(metadata, tensors)
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or not a model file: {error}") from error
    raise ValueError(f"{path} {problem}")


def _refusal(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str | None:
    if metadata.get("format") != "csaol_torch":
        return "is not a csaol_torch model file"
    advice = f"which is newer than csaol_torch {__version__} can read; upgrade it"
    if int(metadata["format_version"]) > FORMAT_VERSION:
        return f"has format version {metadata['format_version']}, {advice}"
    name, version = metadata["architecture"], int(metadata["architecture_version"])
    if version > _ARCHITECTURE_VERSIONS.get(name, 0):
        return f"holds {name} version {version}, {advice}"
    if metadata["checksum"] != _checksum(tensors):
        return "is damaged: its weights do not match its checksum"
    return None


def _build(metadata: Mapping[str, str], tensors: dict[str, Tensor]) -> tuple[Model, Any]:
    state = json.loads(
        metadata.get("state", "null"),
        object_hook=lambda entry: tensors.pop(entry["tensor"]) if "tensor" in entry else entry,
    )
    arguments = json.loads(metadata["arguments"])
    model: Model
    with torch.random.fork_rng(devices=[]):
        if metadata["architecture"] == "AnalysisOperator":
            model = AnalysisOperator(**arguments, device="cpu")
        else:
            op = AnalysisOperator(**arguments.pop("op"), device="cpu")
            model = UnrolledDenoiser(op, **arguments)
    model.load_state_dict(tensors, assign=True)
    model.provenance = json.loads(metadata["training"])
    return model, state
