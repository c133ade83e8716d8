"""A network's last packed weights, for the next call, tile or iteration."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..kernels.choice import is_eager
from .stages import Stages


class _Kept(NamedTuple):
    circumstances: object
    sources: list[Tensor]
    stages: Stages


# Outside the modules, so that copies and pickles hold none of it.
_kept: weakref.WeakKeyDictionary[nn.Module, _Kept] = weakref.WeakKeyDictionary()
_frozen: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def freeze(model: nn.Module) -> None:
    """Promise that its weights never change. On a GPU, comparing them waits for the device."""
    _frozen.update(model.modules())


def may_read(*tensors: Tensor) -> bool:
    """Whether the host may look at their values: no graph is being compiled or captured."""
    return is_eager(*tensors) and not (
        tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()
    )


def reused(
    net: nn.Module, sources: Sequence[Tensor], settings: object, pack: Callable[[], Stages]
) -> Stages:
    """`pack()`, or its last result if that came from equal `sources` and `settings`.

    The values are compared, since a change through `.data` leaves no other trace. A CUDA graph
    packs for itself: it cannot wait for a comparison, and must follow the weights when replayed.
    """
    if not may_read(*sources) or (torch.is_grad_enabled() and _learns(sources)):
        return pack()
    device = sources[0].device
    circumstances = (
        settings,
        [(source.device, source.dtype) for source in sources],
        torch.is_inference_mode_enabled(),
        torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type),
        torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None,
    )
    if net in _frozen:
        sources = [source for source in sources if not isinstance(source, nn.Parameter)]
    kept = _kept.get(net)
    if (
        kept
        and kept.circumstances == circumstances
        and all(map(torch.equal, kept.sources, sources))
    ):
        return kept.stages
    stages = pack()
    _kept[net] = _Kept(circumstances, [source.detach().clone() for source in sources], stages)
    return stages


def _learns(sources: Sequence[Tensor]) -> bool:
    return any(source.requires_grad for source in sources)
