"""The format of model files and checkpoints: one safetensors file each, with no pickle."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor, nn

from .. import __version__
from ..core import provenance
from ..core.files import PathLike, atomic
from ..nn.network import Network
from .registry import ARCHITECTURES, Architecture, architecture_of, arguments_of

FORMAT_VERSION = 2
Model = nn.Module
_PRETRAINED = Path(__file__).parent / "pretrained"
_FEWEST_STAGE_WEIGHTS = 8


def shipped_models() -> list[str]:
    """The names that `load` takes in place of a path."""
    return sorted(file.stem for file in _PRETRAINED.glob("*.safetensors"))


def write(
    model: Model,
    path: PathLike,
    training: Mapping[str, Any] | None,
    state: Mapping[str, Any] | None,
) -> None:
    """Write a model of a registered class, after checking that it could be read back."""
    architecture, tensors = architecture_of(model), dict(model.state_dict())
    arguments = json.dumps(arguments_of(model))
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("the model has NaN or infinite weights, so it was not saved")
    if problem := _misfit(_built(architecture, json.loads(arguments), "cpu"), tensors):
        raise ValueError(
            f"this {type(model).__name__} could not be loaded again, so it was not saved: "
            f"{problem}; register its class with register_architecture, with its arguments()"
        )

    def set_aside(value: object) -> dict[str, str]:
        if not isinstance(value, Tensor):
            raise TypeError(f"{type(value).__name__} cannot be stored in a model file")
        tensors[name := f"state.{len(tensors)}"] = value
        return {"tensor": name}

    metadata = {
        "format": "csaol_torch",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "architecture": architecture.name,
        "architecture_version": str(architecture.version),
        "arguments": arguments,
        "training": json.dumps(dict(training or provenance.of(model)), default=str),
    }
    if state is not None:
        metadata["state"] = json.dumps(state, default=set_aside)
    copies = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    metadata["checksum"] = _checksum(metadata, copies)
    with atomic(path) as temporary:
        temporary.write_bytes(serialize(copies, metadata))


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    """Format 1's covers the tensors' bytes; later ones also their layout and the metadata."""
    digest = hashlib.sha256()
    if metadata["format_version"] != "1":
        layout = {name: [str(t.dtype), *t.shape] for name, t in tensors.items()}
        digest.update(json.dumps([{**metadata, "checksum": ""}, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def read(path_or_name: PathLike) -> tuple[Model, Any]:
    """A model of a registered class, and the `state` that it was saved with or None."""
    path = Path(path_or_name)
    if shipped := isinstance(path_or_name, str) and path_or_name in shipped_models():
        path = _PRETRAINED / f"{path_or_name}.safetensors"
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is neither a file nor a shipped model ({', '.join(shipped_models())})"
        )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if not (problem := _refusal(metadata, tensors)):
            state = json.loads(
                metadata.get("state", "null"),
                object_hook=lambda item: tensors.pop(item["tensor"]) if "tensor" in item else item,
            )
            architecture = ARCHITECTURES[metadata["architecture"]]
            arguments = json.loads(metadata["arguments"])
            if shipped or not (problem := _contradiction(architecture, arguments, tensors)):
                model = _built(architecture, arguments, "cpu")
                model.load_state_dict(tensors, assign=True)
                provenance.record(model, json.loads(metadata["training"]))
                return model, state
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
    if name not in ARCHITECTURES:
        return (
            f"holds the unknown architecture {name}; call register_architecture on its class "
            "first, or upgrade csaol_torch"
        )
    if version > ARCHITECTURES[name].version:
        return f"holds {name} version {version}, {advice}"
    if metadata["checksum"] != _checksum(metadata, tensors):
        return "is damaged or was edited: its weights and metadata do not match its checksum"
    return None


def _contradiction(
    architecture: Architecture, arguments: dict[str, Any], tensors: Mapping[str, Tensor]
) -> str | None:
    """Compare the header with the weights, on a model that takes no memory."""
    # Even empty stages take time to build.
    stages, weights = arguments.get("stages"), sum(map(torch.numel, tensors.values()))
    unrolled = issubclass(architecture.kind, Network)
    if unrolled and isinstance(stages, int) and stages * _FEWEST_STAGE_WEIGHTS > weights:
        return f"claims {stages} stages, but has only {weights} weights"
    problem = _misfit(_built(architecture, arguments, "meta"), tensors)
    return problem and f"does not hold the {architecture.name} that its header describes: {problem}"


def _built(architecture: Architecture, arguments: dict[str, Any], device: str) -> Model:
    with torch.random.fork_rng(devices=[]), torch.device(device):
        return architecture.build(arguments)


def _misfit(model: Model, tensors: Mapping[str, Tensor]) -> str | None:
    kind, wanted = type(model).__name__, model.state_dict()
    if extra := sorted(tensors.keys() - wanted.keys()):
        return f"it has weights that {kind} has not ({', '.join(extra[:3])}), as a subclass's would"
    for name, tensor in wanted.items():
        if name not in tensors:
            return f"it lacks the weights {name}"
        if tensors[name].shape != tensor.shape:
            return f"{name} has shape {tuple(tensors[name].shape)}, not {tuple(tensor.shape)}"
    return None
