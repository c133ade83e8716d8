"""Small tables that are made on the CPU and then stay on their device.

A copy to a GPU on each call would cost the host time, and a CUDA graph could not capture it. They
are never freed, since a graph may still read them.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from .choice import is_eager

_known: dict[Hashable, Tensor] = {}


def constant(make: Callable[..., Tensor], *arguments: Hashable, like: Tensor) -> Tensor:
    """`make(*arguments)` on the device of `like`, and in its precision unless it is an index."""

    def made() -> Tensor:
        table = make(*arguments)
        return table.to(like.device, like.dtype if table.is_floating_point() else None)

    if not is_eager(like):
        return made()
    key = make, arguments, like.device, like.dtype
    if key not in _known:
        with torch.inference_mode(False):
            _known.setdefault(key, made())
    return _known[key]
