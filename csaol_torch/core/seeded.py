"""Fixed random probes, as an operator, since `torch.compile` cannot follow a generator."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

_library = torch.library.Library("csaol", "FRAGMENT")
_library.define("seeded(str kind, SymInt[] shape, int seed) -> Tensor")


def seeded(kind: Literal["rand", "randn"], shape: Sequence[int], seed: int) -> Tensor:
    """Uniform or normal numbers, in float32 on the CPU."""
    return torch.ops.csaol.seeded(kind, list(shape), seed)


def _drawn(kind: str, shape: list[int], seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return getattr(torch, kind)(shape, generator=generator, dtype=torch.float32, device="cpu")


_library.impl("seeded", _drawn, "CompositeExplicitAutograd")
torch.library.register_fake(
    "csaol::seeded", lambda _, shape, seed: torch.empty(shape, dtype=torch.float32, device="cpu")
)
