"""Random crops to train a denoiser on, and a few images that it is never trained on."""

import copy
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from ..core import filling
from ..core.padding import pad
from ..core.tensors import require_positive
from ..data.patches import PatchStream, derived_seed
from ..models.protocol import traits_of
from .run import device_of

_CROP_EDGE = {1: 1024, 2: 64, 3: 32}  # pixels, by the number of axes
_BATCH_SIZE = {1: 6, 2: 6, 3: 1}  # crops, likewise
_HOLD_OUT_EVERY = 20  # images
_MOST_HELD_OUT = 20  # images
_HELD_OUT_VALUES = 2**18  # pixels of each that are scored
# The stream would pass over every crop with a NaN, so there this stands for one.
_MISSING = torch.finfo(torch.float32).max

Named = Iterable[tuple[str, Tensor]]


class Crops:
    """Crops for `net` of named `images`, which have `copies` times its channels.

    Each batch depends only on the seed, its step and the rank. A missing pixel is NaN.
    """

    def __init__(
        self,
        net: nn.Module,
        images: Named,
        *,
        copies: int,
        crop: int | None,
        batch_size: int | None,
        seed: int,
        validation: Named | None,
        max_bytes: float,
    ) -> None:
        traits = traits_of(net)
        self.dims, self.channels = traits.spatial_dims or 2, (traits.channels or 1) * copies
        self.edge = _CROP_EDGE[self.dims] if crop is None else crop
        self.dtype = next(net.parameters()).dtype
        require_positive(crop=self.edge)
        self.held_out: list[Tensor] = []
        used = self._prepared(images)
        self.stream = PatchStream(
            _padded(self._holding_out(used) if validation is None else used, self.edge),
            (self.edge,) * self.dims,
            batch_size=_BATCH_SIZE[self.dims] if batch_size is None else batch_size,
            seed=seed,
            center=False,
            normalize=False,
            span_channels=self.channels > 1,
            max_bytes=max_bytes,
        )
        self.held_out += map(central_part, self._prepared(validation or ()))
        self.held_out = [image for image in self.held_out if image.isfinite().any()]
        pixels = self.stream.pool.pixels
        self.holed = bool(pixels.max() == _MISSING)
        pixels = pixels[pixels != _MISSING] if self.holed else pixels
        self.spread = float(pixels[:: len(pixels) // 2**20 + 1].double().std())
        self.limits = float(pixels.min()), float(pixels.max())
        if not self.spread > 0:
            raise ValueError("the images are flat, which gives nothing to learn from")
        self.on_host = copy.copy(self.stream)
        self.stream.to(device_of(net))

    def _prepared(self, images: Named) -> Iterator[Tensor]:
        for name, image in images:
            if 1 not in (self.channels, len(image)) and self.channels != len(image):
                raise ValueError(
                    f"{name} has {len(image)} channels, but the network has {self.channels}"
                )
            yield image.expand(max(len(image), self.channels), *image.shape[1:])

    def _holding_out(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        """Keep back every twentieth image, or one end of it if it is the first."""
        for index, image in enumerate(images):
            axis = 1 + max(range(self.dims), key=lambda axis: image.shape[1 + axis])
            size = image.shape[axis]
            if index == 0 and size >= 2 * self.edge:
                image, end = image.split([size - size // 8, size // 8], axis)
                self.held_out.append(central_part(end))
            elif index and index % _HOLD_OUT_EVERY == 0 and len(self.held_out) < _MOST_HELD_OUT:
                self.held_out.append(central_part(image))
                continue
            yield image

    def batch(self, step: int, on_host: bool = False) -> tuple[Tensor, torch.Generator]:
        """The crops of a step, and a generator for whatever else it draws."""
        generator = torch.Generator().manual_seed(derived_seed(self.stream.key(), step))
        stream = self.on_host if on_host else self.stream
        stream.position = step
        crops = stream.take(1).reshape(-1, self.channels, *stream.patch_shape)
        crops = torch.where(crops == _MISSING, torch.nan, crops) if self.holed else crops
        return _augmented(crops, generator).to(self.dtype), generator


def _padded(images: Iterable[Tensor], edge: int) -> Iterator[Tensor]:
    """Mirror each image that is smaller than a crop."""
    for image in images:
        image = image.nan_to_num(_MISSING) if image.isnan().any() else image
        yield pad(image, [(0, max(0, edge - size)) for size in image.shape[1:]], "symmetric")


def central_part(image: Tensor, pixels: int = _HELD_OUT_VALUES) -> Tensor:
    edge = round(pixels ** (1 / (image.ndim - 1)))
    for axis, size in enumerate(image.shape[1:], 1):
        image = image.narrow(axis, max(0, size - edge) // 2, min(size, edge))
    return image.clone()


def closed(batch: Tensor) -> Tensor:
    """With its missing pixels filled as `denoise` fills them."""
    if not (missing := batch.isnan()).any():
        return batch
    return filling.filled(batch.nan_to_num(), ~missing)


def known_mean(errors: Tensor, image: Tensor) -> Tensor:
    """Over the pixels that `image` does not miss."""
    known = ~image.isnan()
    return torch.where(known, errors, 0).sum() / known.sum().clamp(min=1)


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")


def normal(like: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the device of `like`. A GPU's numbers are not the CPU's, but as repeatable."""
    if not like.is_cpu:
        seed = int(torch.randint(2**62, (), generator=generator, device="cpu"))
        generator = torch.Generator(like.device).manual_seed(seed)
    drawn = torch.randn(like.shape, generator=generator, dtype=torch.float32, device=like.device)
    return drawn.to(like.dtype)


def sent(values: Tensor, like: Tensor) -> Tensor:
    """`values.to(like)`. A CUDA device need not first finish its earlier work."""
    return values.to(like, non_blocking=like.is_cuda)


def _augmented(crops: Tensor, generator: torch.Generator) -> Tensor:
    """Flip and transpose at random. A signal keeps its direction, and a volume its depth axis."""
    if crops.ndim == 3:
        return crops
    *flips, transpose = (uniform(generator, crops.ndim - 1) < 0.5).tolist()
    crops = crops.flip([axis for axis, flip in enumerate(flips, 2) if flip])
    return crops.mT.contiguous() if transpose else crops
