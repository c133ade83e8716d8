"""The architectures that model files can hold, by name. The reconstructor adds itself."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from torch import nn

from ..nn.adaptive import AdaptiveDenoiser
from ..nn.conv import AnalysisConv
from ..nn.features import FeatureDenoiser
from ..nn.operator import AnalysisOperator
from ..nn.prior import AnalysisPrior
from ..nn.prior_steps import PriorSteps
from ..nn.ridge import RidgePrior
from ..nn.unrolled import UnrolledDenoiser
from .proximal import RidgeDenoiser

Kind = TypeVar("Kind", bound=type[nn.Module])


class Architecture(NamedTuple):
    name: str
    kind: type[nn.Module]
    version: int

    def build(self, arguments: Mapping[str, Any]) -> nn.Module:
        made: Callable[..., nn.Module] = getattr(self.kind, "from_arguments", self.kind)
        return made(**arguments)


ARCHITECTURES: dict[str, Architecture] = {}


def register_architecture(kind: Kind, *, name: str | None = None, version: int = 1) -> Kind:
    """Register a class of modules, so that `save` and `load` handle it. It is also a decorator.

    An instance's `arguments()` returns JSON values, which the class method `from_arguments` of
    `kind`, or else its constructor, takes as keywords. Files name it by `name`, the class's own by
    default, and those of a later `version` are refused. Loading never imports: register the class
    first.

    >>> import torch
    >>> @register_architecture
    ... class Shrink(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.share = nn.Parameter(torch.tensor(0.5))
    ...
    ...     def forward(self, noisy, sigma):
    ...         return noisy.lerp(noisy.mean(), self.share)
    """
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TypeError(f"an architecture is a subclass of torch.nn.Module, not {kind!r}")
    name = name or kind.__name__
    # A notebook's cell that runs again defines its class anew, under the same name.
    known = ARCHITECTURES[name].kind if name in ARCHITECTURES else kind
    if (known.__module__, known.__qualname__) != (kind.__module__, kind.__qualname__):
        raise ValueError(f"the name {name} is taken by a class of {known.__module__}; give another")
    ARCHITECTURES[name] = Architecture(name, kind, version)
    return kind


def architecture_of(model: object) -> Architecture:
    """The entry of the model's class, or of its nearest registered base."""
    entries = {entry.kind: entry for entry in ARCHITECTURES.values()}
    for kind in type(model).__mro__:
        if kind in entries:
            return entries[kind]
    raise TypeError(
        f"{type(model).__name__} is not a registered architecture ({', '.join(ARCHITECTURES)}); "
        "see register_architecture"
    )


def arguments_of(model: nn.Module) -> dict[str, Any]:
    return getattr(model, "arguments", dict)()


_LAYERS = AnalysisOperator, AnalysisConv, AnalysisPrior, RidgePrior, PriorSteps, RidgeDenoiser
_NETWORKS = UnrolledDenoiser, AdaptiveDenoiser, FeatureDenoiser
for _kind in (*_LAYERS, *_NETWORKS):
    register_architecture(_kind)
