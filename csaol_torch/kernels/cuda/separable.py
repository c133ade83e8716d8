"""The separable stage, alone or as a network's step: the launch of `source/stage.cu`."""

import ctypes
import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core import padding
from ..lattice import lattices
from ..spec import Stage
from . import compiler

# In the order of the enumerations in `shape.cuh`.
_INFLUENCES = ("l1", "huber", "log", "gate")
_PIXELS = (torch.float32, torch.float16, torch.bfloat16)
_MOST_BAND_ROWS = 160  # that one block of threads walks down
_FOLD_ROWS, _FOLD_COLUMNS = 4, 64  # a block of the kernel that folds the margins back
_ROWS_TO_START = 2  # loading the weights, counted as rows of work
_WARP = 32  # threads
_LONGEST_AXIS = 2**30  # samples
_POINTERS = "x gradient removed previous weights padded result by_previous sums"
_SIZES = "slices height width dilation mode band_rows bands strips layers"
_LATTICES = "run first_slice first_row first_column"


class Arguments(ctypes.Structure):
    """As in `shape.cuh`."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in _POINTERS.split()),
        ("weights_apart", ctypes.c_longlong),
        *((name, ctypes.c_int) for name in f"{_SIZES} {_LATTICES}".split()),
    ]


class Kernel(NamedTuple):
    """Everything that is fixed when the source is compiled."""

    stage: Stage
    stepping: bool
    backward: bool
    dtype: torch.dtype = torch.float32

    @property
    def lanes(self) -> int:
        """Of a block. Wide blocks repeat less work, but must fit 48 KiB of shared memory."""
        stage = self.stage
        widest = 128 if stage.planes == 1 and not self.backward else 64 if stage.planes < 4 else 32
        return max(widest // stage.strides[2], _WARP * math.ceil(3 * self.side_halo / _WARP), _WARP)

    @property
    def side_halo(self) -> int:
        """The further lanes that a patch covers."""
        return (self.stage.horizontal_taps - 1) // self.stage.strides[2]

    @property
    def threads(self) -> int:
        return self.lanes * self.stage.planes

    @property
    def weights(self) -> int:
        return self.stage.step_weights if self.stepping else self.stage.own_weights

    def constants(self) -> dict[str, int]:
        stage = self.stage
        return {
            "INFLUENCE": _INFLUENCES.index(stage.influence),
            "ZERO_MEAN": stage.zero_mean,
            "PLANES": stage.planes,
            "SHARED_MEAN": stage.shared_mean,
            "DEPTH_TAPS": stage.depth_taps,
            "DOWN": stage.vertical_filters,
            "DOWN_TAPS": stage.vertical_taps,
            "ACROSS": stage.horizontal_filters,
            "ACROSS_TAPS": stage.horizontal_taps,
            "DEPTH_STRIDE": stage.strides[0],
            "DOWN_STRIDE": stage.strides[1],
            "ACROSS_STRIDE": stage.strides[2],
            "STEP": self.stepping,
            "BACKWARD": self.backward,
            "LANES": self.lanes,
            "PIXEL": _PIXELS.index(self.dtype),
            "MOST_BAND_ROWS": _MOST_BAND_ROWS,
            "FOLD_ROWS": _FOLD_ROWS,
            "FOLD_COLUMNS": _FOLD_COLUMNS,
        }


def stage_forward(x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str) -> Tensor:
    return _run(Kernel(stage, False, False, x.dtype), dilation, mode, weights, x=x)[0]


def stage_backward(
    gradient: Tensor, x: Tensor, weights: Tensor, stage: Stage, dilation: int, mode: str
) -> tuple[Tensor, Tensor]:
    kernel = Kernel(stage, False, True, x.dtype)
    by_x, _, by_weights = _run(kernel, dilation, mode, weights, x=x, gradient=gradient)
    return by_x, by_weights


def step_forward(
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: Stage,
    dilation: int,
    phase: int = 0,
) -> Tensor:
    images = {"x": y, "removed": removed, "previous": previous}
    return _run(Kernel(stage, True, False), dilation, "symmetric", weights, phase, **images)[0]


def step_backward(
    gradient: Tensor,
    y: Tensor,
    removed: Tensor,
    previous: Tensor,
    weights: Tensor,
    stage: Stage,
    dilation: int,
    phase: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    images = {"x": y, "gradient": gradient, "removed": removed, "previous": previous}
    return _run(Kernel(stage, True, True), dilation, "symmetric", weights, phase, **images)


@functools.cache
def module_for(kernel: Kernel, device: torch.device) -> Any:
    """The kernel, built for a GPU or for the host."""
    if device.type == "cpu":
        from . import host

        return host.Module(kernel.constants())
    from . import driver

    major, minor = torch.cuda.get_device_capability(device)
    return driver.Module(_image(kernel, 10 * major + minor), ("sweep", "fold"), device.index)


@functools.cache
def _image(kernel: Kernel, architecture: int) -> bytes:
    return compiler.build(kernel.constants(), architecture).image


class _Plan(NamedTuple):
    """How images of one shape are swept. `sizes` are fields of `Arguments`."""

    sweep_blocks: int
    fold_blocks: int
    padded_values: int
    sizes: dict[str, int]


@functools.lru_cache(maxsize=256)
def _plan(
    kernel: Kernel, shape: torch.Size, dilation: int, mode: str, device: torch.device
) -> _Plan:
    stage, (count, channels, *depth, height, width) = kernel.stage, shape
    if max(height, width) > _LONGEST_AXIS:
        raise ValueError(f"on a GPU, an axis has at most 2³⁰ samples, not {max(height, width)}")
    slices = math.prod(depth)
    padded_height = height + (stage.vertical_taps - 1) * dilation
    padded_width = width + (stage.horizontal_taps - 1) * dilation
    deep, down, across = lattices(stage.strides, dilation, 0)
    layers = math.ceil(slices / deep.period) * deep.run
    rows = _swept(padded_height, dilation, down.stride)
    lanes = _swept(padded_width, dilation, across.stride) // across.stride
    strips = math.ceil(lanes / (kernel.lanes - 2 * kernel.side_halo))
    resident = module_for(kernel, device).resident("sweep", kernel.threads)
    band_rows = _band_rows(rows, count * layers * strips, stage.vertical_taps, resident)
    bands = math.ceil(rows / band_rows)
    tiles = math.ceil(height / _FOLD_ROWS) * math.ceil(width / _FOLD_COLUMNS)
    inputs = stage.depth_taps if depth else channels
    sizes = slices, height, width, dilation, padding.MODES.index(mode), band_rows, bands, strips
    return _Plan(
        count * layers * bands * strips,
        count * channels * slices * tiles,
        count * layers * inputs * padded_height * padded_width,
        dict(zip(_SIZES.split(), (*sizes, layers), strict=True)),
    )


def _swept(padded: int, dilation: int, stride: int) -> int:
    """The indices that the sweep visits along an axis; see `Axis::position`."""
    longest = math.ceil(padded / dilation)
    return dilation * ((longest + 2) // 2 * 2 if stride > 1 else longest)


def _band_rows(rows: int, strips: int, taps: int, resident: int) -> int:
    """The height of band that ends soonest, if blocks run in waves of `resident`.

    Tall bands repeat less of their neighbours' work, and short ones keep the whole GPU busy.
    """

    def time(band_rows: int) -> int:
        waves = math.ceil(strips * math.ceil(rows / band_rows) / resident)
        return waves * (band_rows + taps + _ROWS_TO_START)

    return min(range(1, min(rows, _MOST_BAND_ROWS) + 1), key=time)


def _run(
    kernel: Kernel, dilation: int, mode: str, weights: Tensor, phase: int = 0, **images: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and backward also the gradients of `previous` and of the weights."""
    images = {name: _plain(image, kernel.dtype) for name, image in images.items()}
    x, weights = images["x"], _plain(weights, torch.float32)
    kernel.stage.require_fitting(list(images.values()), weights, kernel.stepping)
    result = torch.empty_like(x)
    tensors = images | {"weights": weights, "result": result}
    if kernel.backward and kernel.stepping:
        tensors["by_previous"] = torch.empty_like(x)
    by_previous = tensors.get("by_previous", result)
    if not x.numel():
        return result, by_previous, torch.zeros_like(weights)
    plan, rows = _plan(kernel, x.shape, dilation, mode, x.device), weights.numel() // kernel.weights
    tensors["padded"] = weights.new_empty(plan.padded_values)
    if kernel.backward:
        blocks_a_row = plan.sweep_blocks // rows
        tensors["sums"] = weights.new_empty(*weights.shape[:-1], blocks_a_row, kernel.weights)
    along = lattices(kernel.stage.strides, dilation, phase)
    arguments = Arguments(
        **{name: tensor.data_ptr() for name, tensor in tensors.items()},
        weights_apart=kernel.weights if rows > 1 else 0,
        **plan.sizes,
        **dict(zip(_LATTICES.split(), along.as_integers(), strict=True)),
    )
    # The temporary tensors were allocated on this stream, so torch reuses them only after it.
    stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0
    module = module_for(kernel, x.device)
    module.launch("sweep", plan.sweep_blocks, kernel.threads, arguments, stream)
    module.launch("fold", plan.fold_blocks, _FOLD_ROWS * _FOLD_COLUMNS, arguments, stream)
    return result, by_previous, tensors["sums"].sum(-2) if kernel.backward else weights


def _plain(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return (tensor if tensor.dtype == dtype else tensor.to(dtype)).contiguous()
