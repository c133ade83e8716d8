"""Which backend serves given tensors. An operation that a backend lacks takes the reference."""

import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

BACKENDS = ("auto", "reference", "cpu", "cuda")
_DTYPES = {
    "cpu": (torch.float32, torch.float64, torch.float16, torch.bfloat16),
    "cuda": (torch.float32, torch.float16, torch.bfloat16),
}
_HAS_TRITON = importlib.util.find_spec("triton") is not None and torch.version.hip is None
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_forced = os.environ.get("CSAOL_BACKEND", "auto")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force "reference" (plain torch), "cpu" (LLVM) or "cuda" (Triton) in a `with` block.

    The choice holds for the whole process, as does the environment variable `CSAOL_BACKEND`.

    >>> with use_backend("reference"):
    ...     backend_for(torch.ones(3))
    'reference'
    """
    global _forced
    _require_known(name)
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous


def _require_known(name: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"the backend must be one of {', '.join(BACKENDS)}, not {name!r}")


def backend_for(*tensors: Tensor) -> str:
    """The backend that serves these tensors here and now: "cpu", "cuda" or "reference"."""
    _require_known(_forced)
    if _forced == "reference" or _needs_plain_torch(tensors):
        return "reference"
    first = tensors[0]
    name = "cuda" if _INTERPRETED and _forced == "cuda" else first.device.type
    covered = first.dtype in _DTYPES.get(name, ()) and (name != "cuda" or _HAS_TRITON)
    if _forced != "auto" and not (covered and name == _forced):
        raise ValueError(f"the {_forced} backend cannot serve {first.dtype} on {first.device}")
    return name if covered else "reference"


def _needs_plain_torch(tensors: tuple[Tensor, ...]) -> bool:
    """Exporters and function transforms must see every operation; a custom one would give zeros."""
    if torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active():
        return True
    if torch.compiler.is_compiling():
        return False
    return torch.jit.is_tracing() or any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    )


def confirmed(backend: str, operation: str, device: torch.device, *case: Any) -> str:
    """`backend`, or "reference" if that is "cuda" and its kernel does not serve this case."""
    fails = backend == "cuda" and not kernels(backend).serves(operation, device, *case)
    return "reference" if fails else backend


# This is `torch.compiler.assume_constant_result`, without its two seconds of imports.
confirmed._dynamo_marked_constant = True  # type: ignore[attr-defined]


def kernels(backend: str) -> ModuleType:
    """A backend's module. The compilers are imported only here, on first use."""
    return importlib.import_module(f"{__package__}.{backend}")
