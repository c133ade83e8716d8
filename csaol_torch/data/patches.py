"""An endless, seeded and resumable stream of batches of patches."""

import contextlib
import hashlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from ..core.tensors import require_positive
from ..kernels.choice import backend_for, confirmed, kernels
from ..kernels.spec import Pool
from .sources import bounded_share, images_of, pieces_of

_MOST_WORKERS = 1024  # of a `DataLoader`, each with a counter of its epochs
_FEWEST_WHOLE = 1e-3  # an image is left out if a smaller share of its patches miss no pixel


def derived_seed(*parts: object) -> int:
    """A 63-bit seed that depends on every part."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


class PatchStream(IterableDataset[Tensor]):
    """Sample patches uniformly over all positions, in endless batches (batch_size, *patch_shape).

    `source` is a folder, a file, a list of paths or tensors, a tensor of images, or a dataset of
    images or (image, label) pairs. `patch_shape` is in pixels. `center` removes each patch's mean;
    `normalize` scales it to unit length and skips flat patches. A patch comes from one channel, or
    with `span_channels` from all of them, which adds a channel axis before `patch_shape`. Patches
    with a missing pixel, which is NaN, infinite or a file's nodata, are left out.

    The images are read once and held as float32. If they exceed `max_bytes`, a random share of them
    is kept. With `skip_unreadable`, a bad file is a warning and an entry of `skipped`, not an
    error. Every `DataLoader` worker, in every epoch and on every rank, draws patches of its own
    that depend on `seed` alone.

    >>> stream = PatchStream(torch.rand(3, 1, 32, 32), patch_shape=(5, 5), batch_size=10)
    >>> next(iter(stream)).shape
    torch.Size([10, 5, 5])
    """

    def __init__(
        self,
        source: Any,
        patch_shape: Sequence[int] = (7, 7),
        *,
        batch_size: int = 500,
        seed: int = 0,
        center: bool = True,
        normalize: bool = True,
        span_channels: bool = False,
        max_bytes: float = 2**31,
        skip_unreadable: bool = False,
    ) -> None:
        self.patch_shape = tuple(patch_shape)
        if not 1 <= len(self.patch_shape) <= 3 or min(self.patch_shape) < 1:
            raise ValueError(f"patch_shape must be one to three positive sizes, not {patch_shape}")
        require_positive(batch_size=batch_size, max_bytes=max_bytes)
        self.batch_size, self.seed, self.position = batch_size, seed, 0
        self.rank = distributed.get_rank() if _is_distributed() else 0
        self.skipped: list[str] = []
        images = images_of(source, len(self.patch_shape), self.skipped if skip_unreadable else None)
        pieces = bounded_share(self._usable(images, normalize, span_channels), max_bytes, seed)
        for problem in self.skipped:
            warnings.warn(f"skipped: {problem}", stacklevel=2)
        channels = len(pieces[0]) if span_channels else 1
        self.item_shape = (channels, *self.patch_shape) if span_channels else self.patch_shape
        self.pool = _pool(pieces, channels, self.patch_shape, center, normalize)
        # Workers get copies of the stream, so they count their epochs in shared memory.
        self._epochs = torch.zeros(_MOST_WORKERS, dtype=torch.int64, device="cpu")
        self._share_epochs()

    def _share_epochs(self) -> None:
        """Shared memory is a file. With no room for one, the stream still serves this process."""
        with contextlib.suppress(RuntimeError):
            self._epochs.share_memory_()

    def _usable(
        self, images: Iterator[tuple[str, Tensor]], normalize: bool, span_channels: bool
    ) -> Iterator[Tensor]:
        patch, channels, found = self.patch_shape, 0, False
        problem = ""
        for name, image in images:
            if any(size < taps for size, taps in zip(image.shape[1:], patch, strict=True)):
                shape = tuple(image.shape[1:])
                warnings.warn(f"skipped {name}: {shape} is smaller than a patch", stacklevel=4)
                problem = problem or f"every image is smaller than a patch of {patch}"
                continue
            channels = channels or len(image)
            if span_channels and len(image) != channels:
                raise ValueError(f"{name} has {len(image)} channels, but others have {channels}")
            problem = "the images have only flat patches, which give nothing to learn from"
            axes = [axis for axis, taps in enumerate((1 + span_channels, *patch)) if taps > 1]
            for piece in pieces_of(image, patch):
                if (
                    piece.isnan().any()
                    and _whole_share(piece, patch, span_channels) < _FEWEST_WHOLE
                ):
                    problem = f"the missing pixels leave hardly a whole patch of {patch}"
                elif not normalize or any(piece.diff(dim=axis).nan_to_num().any() for axis in axes):
                    found = True
                    yield piece
        if not found:
            raise ValueError(problem or next(iter(self.skipped), "the source has no images"))

    def key(self, *worker: int) -> int:
        """What tells this stream's patches from those of other seeds, ranks and workers."""
        return derived_seed(self.seed, self.rank, *worker)

    def take(self, count: int) -> Tensor:
        """The next `count` batches at once, stacked."""
        batches = self._draw(self.key(), self.position, count)
        self.position += count
        return batches

    def _draw(self, key: int, position: int, count: int) -> Tensor:
        pixels = self.pool.pixels
        backend = confirmed(backend_for(pixels), "sample", pixels.device, *self.pool[3:])
        patches = kernels(backend).sample(
            self.pool, key, position * self.batch_size, count * self.batch_size
        )
        if self.pool.normalize and patches.is_cpu and patches[-1, 0].isnan():
            raise ValueError("nearly all patches are flat; crop the images to what they show")
        return patches.reshape(count, self.batch_size, *self.item_shape)

    def __iter__(self) -> Iterator[Tensor]:
        if (worker := get_worker_info()) is None:
            return self._batches(self.key())
        if not self._epochs.is_shared():
            raise RuntimeError("there is no shared memory for workers to count their epochs in")
        self._epochs[worker.id] += 1
        self.position = 0
        return self._batches(self.key(worker.id, int(self._epochs[worker.id])))

    def _batches(self, key: int) -> Iterator[Tensor]:
        while True:
            batch = self._draw(key, self.position, 1)[0]
            self.position += 1
            yield batch

    def to(self, device: torch.device | str) -> "PatchStream":
        """Move the images to a device, in place, so that patches are drawn there."""
        self.pool = self.pool.to(torch.device(device))
        return self

    def settings(self) -> dict[str, Any]:
        """All that the patches depend on, with a digest standing for the images."""
        return {
            "images": hashlib.sha256(self.pool.pixels.cpu().numpy().data).hexdigest()[:16],
            "patches": [self.item_shape, self.pool.center, self.pool.normalize],
            "batch_size": self.batch_size,
            "seed": self.seed,
        }

    def state_dict(self) -> dict[str, Any]:
        epochs = self._epochs[: int(self._epochs.count_nonzero())].tolist()
        return {"seed": self.seed, "position": self.position, "epochs": epochs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue at the next batch; workers continue with their next epoch."""
        self.seed, self.position = state["seed"], state["position"]
        self._epochs.zero_()[: len(state["epochs"])] = self._epochs.new_tensor(state["epochs"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._share_epochs()


def _whole_share(image: Tensor, patch: tuple[int, ...], span_channels: bool) -> float:
    """The share of the patches that miss no pixel."""
    holes = image.isnan().any(0, keepdim=True) if span_channels else image.isnan()
    for axis, taps in enumerate(patch, 1):
        holes = holes.unfold(axis, taps, 1).any(-1)
    return 1 - holes.count_nonzero().item() / holes.numel()


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _pool(
    pieces: list[Tensor], channels: int, patch: tuple[int, ...], center: bool, normalize: bool
) -> Pool:
    """Move the pieces into one buffer, emptying the list so that they are not held twice."""
    depth, height, width = (1, 1, *patch)[-3:]
    taps = channels, depth, height, width
    pixels = torch.empty(sum(map(torch.numel, pieces)), dtype=torch.float32, device="cpu")
    layout, places, offset = [], [], 0
    pieces.reverse()
    while pieces:
        piece = pieces.pop()
        sizes = len(piece), *(1, 1, *piece.shape[1:])[-3:]
        pixels[offset : offset + piece.numel()] = piece.flatten()
        layout.append((offset, *sizes))
        places.append(math.prod(size - n + 1 for size, n in zip(sizes, taps, strict=True)))
        offset += piece.numel()
    ends = torch.tensor(places, device="cpu").cumsum(0)
    return Pool(pixels, torch.tensor(layout, device="cpu"), ends, taps, center, normalize)
