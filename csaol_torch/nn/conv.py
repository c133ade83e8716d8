"""An operator applied to every patch of whole images."""

from collections.abc import Sequence
from typing import Any, Self

import torch  # noqa: F401 (for the example)
from torch import Tensor, nn

from ..core import padding as borders
from ..core.tensors import by_parts, require_positive
from ..kernels.filtering import Grid, analyse, synthesise
from .operator import AnalysisOperator, require_images

_OPTIONS = "stride", "dilation", "padding", "padding_mode", "zero_mean", "in_channels"
_PADDINGS = "same", "valid", "causal"

Padding = str | int


def require_padding_mode(mode: str) -> None:
    if mode not in borders.MODES:
        raise ValueError(f"padding_mode must be one of {', '.join(borders.MODES)}, not {mode!r}")


class AnalysisConv(nn.Module):
    """Separable convolution layer: correlate each channel with every filter of `op`.

    (B, C, *spatial) becomes (B, C·m, *spatial), with filter k on channel c at `c*m + k`; the batch
    axis may be left out. `stride`, `dilation`, `padding` and `padding_mode` are as in
    `torch.nn.Conv2d`, and "same" with a stride s keeps every s-th response, from the first.
    `padding` may also be "causal", with which no response sees a later sample, and may have an
    entry for each axis. `padding_mode` is "reflect" by default, or "zeros" if an axis is causal.
    `zero_mean` subtracts each filter's mean. Any number of channels is taken unless `in_channels`
    fixes it. The layer shares `op`, so training one trains the other.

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
        padding: Padding | Sequence[Padding] = "same",
        padding_mode: str | None = None,
        zero_mean: bool = False,
        in_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.op, self.zero_mean, self.in_channels = op, zero_mean, in_channels
        self.stride = _for_each_axis("stride", stride, op.spatial_dims)
        self.dilation = _for_each_axis("dilation", dilation, op.spatial_dims)
        self.padding = padding if isinstance(padding, str) else _paddings(padding, op.spatial_dims)
        causal = "causal" in _paddings(padding, op.spatial_dims)
        self.padding_mode = padding_mode or ("zeros" if causal else "reflect")
        require_padding_mode(self.padding_mode)
        require_positive(in_channels=1 if in_channels is None else in_channels)
        if causal and self.padding_mode not in ("zeros", "replicate"):
            raise ValueError(
                f"padding_mode {padding_mode!r} would show later samples to a causal filter; use "
                "'zeros' or 'replicate'"
            )

    @property
    def kernel_size(self) -> tuple[int, ...]:
        return self.op.patch_shape

    @property
    def out_channels(self) -> int:
        """For `in_channels`, or else for each channel of the input."""
        return (self.in_channels or 1) * self.op.filter_count

    def _margins(self) -> list[tuple[int, int]]:
        def margins(padding: Padding, span: int) -> tuple[int, int]:
            if isinstance(padding, int):
                return padding, padding
            named = {"same": borders.margins(span), "valid": (0, 0), "causal": (span - 1, 0)}
            return named[padding]

        paddings = _paddings(self.padding, self.op.spatial_dims)
        return [margins(*pair) for pair in zip(paddings, self._spans(), strict=True)]

    def _lacks_batch(self, values: Tensor) -> bool:
        return values.ndim == self.op.spatial_dims + 1

    def _spans(self) -> tuple[int, ...]:
        pairs = zip(self.op.patch_shape, self.dilation, strict=True)
        return tuple((taps - 1) * dilation + 1 for taps, dilation in pairs)

    def forward(self, images: Tensor) -> Tensor:
        if self._lacks_batch(images):
            return self.forward(images[None])[0]
        images, taps = require_images(images, self.op.patch_shape), self.op.patch_shape
        if self.in_channels not in (None, images.shape[1]):
            raise ValueError(
                f"the layer is for {self.in_channels} channels, not for {images.shape[1]}"
            )
        sizes, spans = tuple(images.shape[2:]), self._spans()
        axes = zip(sizes, self._margins(), spans, strict=True)
        if any(size + sum(margins) < span for size, margins, span in axes):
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
        if self._lacks_batch(responses):
            return self.adjoint(responses[None], output_size)[0]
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


def _paddings(padding: Padding | Sequence[Padding], axes: int) -> tuple[Padding, ...]:
    values: Any = tuple(padding) if isinstance(padding, list | tuple) else (padding,) * axes
    known = all(each in _PADDINGS or (isinstance(each, int) and each >= 0) for each in values)
    if len(values) != axes or not known:
        raise ValueError(
            f"padding must be 'same', 'valid', 'causal' or a whole number, or {axes} of these, not "
            f"{padding!r}"
        )
    return values


def _for_each_axis(name: str, value: int | Sequence[int], axes: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(values) != axes or not all(isinstance(each, int) for each in values):
        raise ValueError(f"{name} must be a whole number, or {axes} of them, not {value!r}")
    require_positive(**{name: min(values)})
    return values
