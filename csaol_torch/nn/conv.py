"""An operator applied to every patch of whole images."""

from collections.abc import Sequence
from typing import Any, Self

import torch  # noqa: F401 (for the example)
from torch import Tensor, nn

from ..core import padding as borders
from ..core.tensors import by_parts, require_positive
from ..kernels.filtering import Grid, analyse, synthesise
from .operator import AnalysisOperator, require_images

_OPTIONS = "stride", "dilation", "padding", "padding_mode", "zero_mean"


def require_padding_mode(mode: str) -> None:
    if mode not in borders.MODES:
        raise ValueError(f"padding_mode must be one of {', '.join(borders.MODES)}, not {mode!r}")


class AnalysisConv(nn.Module):
    """Separable convolution layer: correlate each channel with every filter of `op`.

    (B, C, *spatial) becomes (B, C·m, *spatial), with filter k on channel c at `c*m + k`. `stride`
    and `dilation`, in pixels, and `padding` and `padding_mode` are as in `torch.nn.Conv2d`; "same"
    with a stride s keeps every s-th response, from the first. `zero_mean` subtracts each filter's
    mean. The layer shares `op`, so training one trains the other.

    >>> conv = AnalysisConv(AnalysisOperator((7, 7), (8, 8)))
    >>> responses = conv(torch.rand(2, 3, 20, 30))
    >>> responses.shape, conv.adjoint(responses).shape
    (torch.Size([2, 192, 20, 30]), torch.Size([2, 3, 20, 30]))
    """

    def __init__(
        self,
        op: AnalysisOperator,
        *,
        stride: int | Sequence[int] = 1,
        dilation: int | Sequence[int] = 1,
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
        self.stride = _for_each_axis("stride", stride, op.spatial_dims)
        self.dilation = _for_each_axis("dilation", dilation, op.spatial_dims)

    def _margins(self) -> list[tuple[int, int]]:
        spans = self._spans() if self.padding == "same" else [1] * self.op.spatial_dims
        return [borders.margins(span) for span in spans]

    def _spans(self) -> tuple[int, ...]:
        pairs = zip(self.op.patch_shape, self.dilation, strict=True)
        return tuple((taps - 1) * dilation + 1 for taps, dilation in pairs)

    def forward(self, images: Tensor) -> Tensor:
        images, taps = require_images(images, self.op.patch_shape), self.op.patch_shape
        sizes, spans = tuple(images.shape[2:]), self._spans()
        if self.padding == "valid" and any(size < n for size, n in zip(sizes, spans, strict=True)):
            raise ValueError(f"images of size {sizes} are smaller than the filters, {spans}")

        def apply(x: Tensor) -> Tensor:
            padded = borders.pad(x.flatten(0, 1), self._margins(), self.padding_mode)
            z = analyse(padded, self.op.factors_for(x), taps, self.zero_mean, self._grid())
            return z.reshape(x.shape[0], x.shape[1] * z.shape[1], *z.shape[2:])

        return by_parts(apply, images)

    def adjoint(self, responses: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """The exact transpose of `forward`, padding included.

        With a stride, images of several sizes give responses of one size. `output_size` is then
        the images' shape, or its spatial part; by default it is the largest.
        """
        taps, count = self.op.patch_shape, self.op.filter_count
        responses = require_images(responses, taps, "responses")
        if responses.shape[1] % count:
            raise ValueError(
                f"responses of shape {tuple(responses.shape)} need a multiple of {count} channels"
            )
        unseen = self._unseen(responses.shape[2:], output_size)

        def apply(z: Tensor) -> Tensor:
            banks = z.unflatten(1, (z.shape[1] // count, count))
            factors = self.op.factors_for(z)
            x = synthesise(banks.flatten(0, 1), factors, taps, self.zero_mean, self._grid())
            if any(unseen):
                x = borders.pad(x, [(0, width) for width in unseen], "zeros")
            return borders.pad_adjoint(x, self._margins(), self.padding_mode).unflatten(
                0, banks.shape[:2]
            )

        return by_parts(apply, responses)

    def _grid(self) -> Grid:
        return Grid(self.stride, self.dilation)

    def _unseen(self, counts: Sequence[int], wanted: Sequence[int] | None) -> list[int]:
        """How many samples lie beyond the last patch along each axis."""
        if wanted is None:
            return [stride - 1 for stride in self.stride]
        axes = zip(counts, self.stride, self._spans(), self._margins(), strict=True)
        least = [(n - 1) * stride + span - sum(margins) for n, stride, span, margins in axes]
        sizes = tuple(wanted)[-len(least) :]
        unseen = [size - smallest for size, smallest in zip(sizes, least, strict=False)]
        if len(sizes) < len(least) or not all(map(lambda n, s: 0 <= n < s, unseen, self.stride)):
            raise ValueError(f"images of size {sizes} give no responses of size {tuple(counts)}")
        return unseen

    def arguments(self) -> dict[str, Any]:
        """What `from_arguments` needs to build a layer of this shape."""
        return {"op": self.op.arguments()} | {name: getattr(self, name) for name in _OPTIONS}

    @classmethod
    def from_arguments(cls, op: dict[str, Any], **options: Any) -> Self:
        return cls(AnalysisOperator(**op), **options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in _OPTIONS)


def _for_each_axis(name: str, value: int | Sequence[int], axes: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(values) != axes or not all(isinstance(each, int) for each in values):
        raise ValueError(f"{name} must be a whole number, or {axes} of them, not {value!r}")
    require_positive(**{name: min(values)})
    return values
