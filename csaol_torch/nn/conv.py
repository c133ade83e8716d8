"""An operator applied to every patch of whole images."""

from typing import Any, Self

import torch  # noqa: F401 (for the example)
from torch import Tensor, nn

from ..core import padding as borders
from ..core.tensors import by_parts
from ..kernels.filtering import analyse, synthesise
from .operator import AnalysisOperator, require_images


def require_padding_mode(mode: str) -> None:
    if mode not in borders.MODES:
        raise ValueError(f"padding_mode must be one of {', '.join(borders.MODES)}, not {mode!r}")


class AnalysisConv(nn.Module):
    """Correlate each channel with every filter of `op`, one axis at a time.

    (B, C, *spatial) becomes (B, C·m, *spatial), with filter k on channel c at `c*m + k`. `padding`
    and `padding_mode` are as in `torch.nn.Conv2d`. `zero_mean` subtracts each filter's mean. The
    layer shares `op`, so training one trains the other.

    >>> conv = AnalysisConv(AnalysisOperator((7, 7), (8, 8)))
    >>> responses = conv(torch.rand(2, 3, 20, 30))
    >>> responses.shape, conv.adjoint(responses).shape
    (torch.Size([2, 192, 20, 30]), torch.Size([2, 3, 20, 30]))
    """

    def __init__(
        self,
        op: AnalysisOperator,
        *,
        padding: str = "same",
        padding_mode: str = "reflect",
        zero_mean: bool = False,
    ) -> None:
        super().__init__()
        if padding not in ("same", "valid"):
            raise ValueError(f"padding must be 'same' or 'valid', not {padding!r}")
        require_padding_mode(padding_mode)
        self.op, self.zero_mean = op, zero_mean
        self.padding, self.padding_mode = padding, padding_mode

    def _margins(self) -> list[tuple[int, int]]:
        return [borders.margins(n if self.padding == "same" else 1) for n in self.op.patch_shape]

    def forward(self, images: Tensor) -> Tensor:
        images, taps = require_images(images, self.op.patch_shape), self.op.patch_shape
        sizes = tuple(images.shape[2:])
        if self.padding == "valid" and any(size < n for size, n in zip(sizes, taps, strict=True)):
            raise ValueError(f"images of size {sizes} are smaller than the filters, {taps}")

        def apply(x: Tensor) -> Tensor:
            padded = borders.pad(x.flatten(0, 1), self._margins(), self.padding_mode)
            z = analyse(padded, self.op.factors_for(x), taps, self.zero_mean)
            return z.reshape(x.shape[0], x.shape[1] * z.shape[1], *z.shape[2:])

        return by_parts(apply, images)

    def adjoint(self, responses: Tensor) -> Tensor:
        """The exact transpose of `forward`, padding included."""
        responses, count = (
            require_images(responses, self.op.patch_shape, "responses"),
            self.op.filter_count,
        )
        if responses.shape[1] % count:
            raise ValueError(
                f"responses of shape {tuple(responses.shape)} need a multiple of {count} channels"
            )

        def apply(z: Tensor) -> Tensor:
            banks = z.unflatten(1, (z.shape[1] // count, count))
            x = synthesise(
                banks.flatten(0, 1), self.op.factors_for(z), self.op.patch_shape, self.zero_mean
            )
            return borders.pad_adjoint(x, self._margins(), self.padding_mode).unflatten(
                0, banks.shape[:2]
            )

        return by_parts(apply, responses)

    def arguments(self) -> dict[str, Any]:
        """What `from_arguments` needs to build a layer of this shape."""
        options = {name: getattr(self, name) for name in ("padding", "padding_mode", "zero_mean")}
        return {"op": self.op.arguments(), **options}

    @classmethod
    def from_arguments(cls, op: dict[str, Any], **options: Any) -> Self:
        return cls(AnalysisOperator(**op), **options)

    def extra_repr(self) -> str:
        return (
            f"padding={self.padding!r}, padding_mode={self.padding_mode!r}, "
            f"zero_mean={self.zero_mean}"
        )
