"""Which backend serves given tensors. What one cannot serve goes to the next, and last to the
reference."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad

BACKENDS = ("auto", "reference", "convolutions", "cpu", "cuda", "cuda-on-host")
FUSED = ("cpu", "cuda")
_NEXT = {"cpu": "reference", "cuda": "convolutions", "convolutions": "reference"}
_DTYPES = {
    "cpu": (torch.float32, torch.float64, torch.float16, torch.bfloat16),
    "cuda": (torch.float32, torch.float16, torch.bfloat16),
}
_forced = os.environ.get("CSAOL_BACKEND", "auto")


class Backend(Protocol):
    """A module with some of the operations that `reference` defines, and `serves` to say which.

    The fused ones also have each stage's derivative. The others leave that to autograd.
    """

    def serves(self, operation: str, device: torch.device, *case: Any) -> bool:
        """Whether it has "stage", "step", "correlate", "sample" or "descend" for this case."""

    stage_forward: Callable[..., Tensor]
    stage_backward: Callable[..., tuple[Tensor, Tensor]]
    step_forward: Callable[..., Tensor]
    step_backward: Callable[..., tuple[Tensor, Tensor, Tensor]]
    correlate: Callable[..., Tensor]
    correlate_adjoint: Callable[..., Tensor]
    pooled: Callable[..., Tensor]
    with_enlarged: Callable[..., tuple[Tensor, Tensor]]
    sample: Callable[..., Tensor]
    evaluate: Callable[..., Tensor]
    descend: Callable[..., Tensor]
    pursue: Callable[..., Tensor]


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force a backend in a `with` block: "cpu" (LLVM), "cuda", "convolutions" or "reference".

    The last two are plain torch. "cuda-on-host" runs the CUDA source on CPU tensors, slowly, and
    needs a C++ compiler. The choice holds for the whole process, as does the environment variable
    `CSAOL_BACKEND`.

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
    """What serves these tensors here and now: "cpu", "cuda", "convolutions" or "reference"."""
    _require_known(_forced)
    first = tensors[0]
    if _forced != "reference" and torch.compiler.is_exporting():
        return "convolutions"  # in far fewer operations than the reference
    if _forced == "reference" or first.is_meta or _needs_plain_torch(tensors):
        return "reference"
    if _forced == "convolutions":
        return _forced
    name = "cuda" if _forced == "cuda-on-host" and first.is_cpu else first.device.type
    covered = first.dtype in _DTYPES.get(name, ()) and not (first.is_cuda and torch.version.hip)
    if _forced != "auto" and not (covered and _forced.startswith(name)):
        raise ValueError(f"the {_forced} backend cannot serve {first.dtype} on {first.device}")
    return name if covered else "reference" if first.is_cpu else "convolutions"


def _needs_plain_torch(tensors: tuple[Tensor, ...]) -> bool:
    """Exporters and function transforms must see every operation; a custom one would give zeros."""
    if torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active():
        return True
    if torch.compiler.is_compiling():
        return False
    return torch.jit.is_tracing() or any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    )


def is_eager(*tensors: Tensor) -> bool:
    """Whether these tensors have values, and what is computed from them runs now and unobserved."""
    if torch.compiler.is_compiling() or _needs_plain_torch(tensors):
        return False
    return all(type(t) in (Tensor, torch.nn.Parameter) and not t.is_meta for t in tensors)


def confirmed(backend: str, operation: str, device: torch.device, *case: Any) -> str:
    """`backend` if it serves this case, and else the first one after it that does."""
    while not kernels(backend).serves(operation, device, *case):
        backend = _NEXT[backend]
    return backend


# This is `torch.compiler.assume_constant_result`, without its two seconds of imports.
confirmed._dynamo_marked_constant = True  # type: ignore[attr-defined]


def kernels(backend: str) -> Backend:
    """A backend's module. The compilers are imported only here, on first use."""
    module: Any = importlib.import_module(f"{__package__}.{backend}")
    return module
