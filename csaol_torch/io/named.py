"""An image whose axes have names, read only when its values are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..core.axes import completed
from ..core.extras import needed
from ..core.files import PathLike
from ..core.tensors import Array, as_float
from .folders import files_in
from .formats import formats
from .formats import stack as stacks
from .info import ImageInfo
from .reading import alpha_of, reading, series_in, values_of


@dataclass(frozen=True)
class Image:
    """One series of a file, in the file's own order of axes, upright and without alpha. In
    HDF5 and the makers' formats, Y and X are moved to the end.

    `axes` has a letter for each axis: T is time; Z, Y and X are space; C counts unrelated channels
    and S a pixel's colour samples; P counts positions or other separate images. `info` is the
    header, whose metadata `write_image` carries over. `denoise` takes an image and returns one.

    `values` take the place of the file's, as `with_values` sets them. Pixels and alpha are read
    from the file each time they are needed, so it must stay where it is.
    """

    info: ImageInfo
    values: Tensor | None = field(default=None, repr=False)

    @property
    def axes(self) -> str:
        return "".join(self.info.named[axis] for axis in self.shown)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.info.sizes[axis] for axis in self.shown)

    @property
    def spacing(self) -> dict[str, float]:
        """The known steps by axis: in `info.unit`, and T's in seconds."""
        return self.info.spacing

    @property
    def shown(self) -> list[int]:
        """The stored axes, less a grey picture's single sample."""
        pairs = enumerate(zip(self.info.axes, self.info.sizes, strict=True))
        return [axis for axis, pair in pairs if pair != ("S", 1)]

    def read(self) -> Tensor:
        """The values as floats in the file's units, NaN included."""
        return self.unflattened(values_of(self.info)) if self.values is None else self.values

    def lazy(self) -> Any:
        """The values as a Dask array. Most formats are read piece by piece."""
        dask = needed("dask.array", "zarr", "a lazy image")
        stored = self.stored()
        chunks = getattr(stored, "chunks", "auto")
        return dask.from_array(stored, chunks, name=False, meta=np.empty(0, stored.dtype))

    def stored(self) -> Any:
        """Something to slice NumPy arrays from, which reads no more than it must."""
        opener, info = getattr(formats()[self.info.format], "opened", None), self.info
        if opener and self.values is None and info.orientation == 1 and not info.has_alpha:
            with reading(info.path):
                if (array := opener(info)) is not None and array.shape == self.shape:
                    return array
        return self.read().numpy()

    def mask(self) -> Tensor | None:
        """False where the file's mask or an alpha of 0 marks a pixel as missing; None if none is.

        An alpha that is 0 everywhere marks nothing: some programs write that for opaque pictures.
        """
        valid = self._declared_mask()
        if self.info.has_alpha and (visible := torch.from_numpy(alpha_of(self.info) != 0)).any():
            samples = self.info.channels // len(visible)
            visible = self.unflattened(visible.repeat_interleave(samples, 0))
            valid = visible if valid is None else valid & visible
        return None if valid is None or valid.all() else valid

    def _declared_mask(self) -> Tensor | None:
        if from_pixels := getattr(formats()[self.info.format], "mask", None):
            with reading(self.info.path):
                valid = from_pixels(self.info)
            return None if valid is None else torch.from_numpy(valid).view(self.shape)
        if (valid := self.info.metadata.get("mask")) is None:
            return None
        spread = [
            n if letter in "YX" else 1 for letter, n in zip(self.axes, self.shape, strict=True)
        ]
        return torch.from_numpy(valid).view(spread).expand(self.shape)

    def valid(self) -> Tensor:
        """Where the values are finite, not the file's nodata, and not masked by it."""
        values, mask, nodata = self.read(), self.mask(), self.info.nodata
        valid = values.isfinite() if mask is None else values.isfinite() & mask
        return valid if nodata is None else valid & (values != nodata)

    def with_values(self, values: Array) -> Self:
        """The same image with other values of its shape."""
        if tuple(values.shape) != self.shape:
            raise ValueError(f"the values have shape {tuple(values.shape)}, not {self.shape}")
        return replace(self, values=as_float(values))

    def with_axes(self, axes: str) -> Self:
        """The same image under other names. Axes of length 1 and colour samples may be left out."""
        names = dict(zip(self.shown, completed(axes, self.shape, self.axes), strict=True))
        named = "".join(names.get(axis, "S") for axis in range(len(self.info.axes)))
        return replace(self, info=replace(self.info, named=named, guessed=False))

    def flattened(self, values: Tensor) -> Tensor:
        """Values of this shape, laid out as `read_image` has them."""
        return values.reshape(self.info.sizes).permute(self.info.order).reshape(self.info.shape)

    def unflattened(self, values: Tensor) -> Tensor:
        """The inverse of `flattened`."""
        order = self.info.order
        whole = values.reshape([self.info.sizes[axis] for axis in order])
        return whole.permute(np.argsort(order).tolist()).reshape(self.shape)


def open_series(path: PathLike, *, axes: str | None = None) -> Sequence[Image]:
    """Every series of a file, a Zarr store or a folder of DICOM files. No pixel is read yet.

    `axes` names each one's axes, as in `open_image`.
    """
    images = [Image(info) for info in series_in(Path(path))]
    return images if axes is None else [image.with_axes(axes) for image in images]


def stacked(folder: Path, files: Sequence[Path], axis: str, axes: str | None = None) -> Image:
    """These files of a folder as one image. `axes` are those of one file, or of the whole."""
    axis = axis.upper()
    own = axes and axes.upper().replace(axis, "", 1)
    images = [open_image(file.absolute(), axes=own) for file in stacks.in_order(files, axis)]
    return Image(stacks.header_of(folder, images, axis))


def open_image(
    path: PathLike, *, axes: str | None = None, series: int | None = None, stack: str | None = None
) -> Image:
    """A file as an `Image` with named axes, from its header. No pixel is read yet.

    The extension of `path` tells the format. `axes`, such as "TZYX", overrides the file's names;
    without either, the pages of a grey TIFF are taken for Z. `series` counts from 0, and is needed
    if the file has several. A damaged file raises a ValueError that names it.

    With `stack`, "T", "Z" or "C", the numbered files of a folder are one image along that axis. A
    gap in their numbers, or a file that is unlike the others, raises a ValueError.
    """
    if stack is not None:
        return stacked(Path(path), files_in(Path(path)), stack, axes)
    found = open_series(path)
    if series is None and len(found) > 1 or not 0 <= (series or 0) < len(found):
        raise ValueError(f"{path} holds {len(found)} series; choose one, or use open_series")
    return found[series or 0] if axes is None else found[series or 0].with_axes(axes)
