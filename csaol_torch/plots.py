"""Pictures of filters, costs and images. Each function returns a figure and opens no window."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from torch import Tensor

from .checkpoint import Model
from .files import PathLike, atomic
from .nn.operator import AnalysisOperator


def mosaic(patches: Tensor, columns: int | None = None) -> Tensor:
    """(count, *shape) as one picture in −1 to 1, each patch at full contrast, with NaN between.

    A 3-D patch shows its slices side by side.
    """
    from torchvision.utils import make_grid

    patches = patches.detach().cpu().float()
    patches = patches[:, None] if patches.ndim == 2 else patches
    patches = patches.transpose(1, 2).flatten(2) if patches.ndim == 4 else patches
    patches = patches / patches.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    count, height, width = patches.shape
    columns = columns or max(1, round(math.sqrt(count * (height + 1) / (width + 1))))
    return make_grid(patches[:, None], nrow=columns, padding=1, pad_value=math.nan)[0]


def panels(
    images: Mapping[str, Tensor],
    limits: tuple[float, float],
    *,
    columns: int = 4,
    size: float = 3.6,
) -> Figure:
    """Titled (H, W) or (C, H, W) images in rows, black and white at `limits`."""
    columns = min(columns, len(images))
    rows, (height, width) = math.ceil(len(images) / columns), next(iter(images.values())).shape[-2:]
    figure = Figure(
        (columns * size, rows * (size * min(2, height / width) + 0.3)), layout="constrained"
    )
    for index, (title, image) in enumerate(images.items(), 1):
        shades = ((image.detach().cpu().float() - limits[0]) / (limits[1] - limits[0])).clamp(0, 1)
        shades = shades.movedim(0, -1).squeeze(-1) if shades.ndim == 3 else shades
        axes = figure.add_subplot(rows, columns, index)
        axes.imshow(shades.numpy(), cmap="gray", vmin=0, vmax=1)
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_axis_off()
    return figure


def filters(model: Model) -> Figure:
    """An operator's filters, or the spatial filters of each stage of a network."""

    def grid(op: AnalysisOperator) -> Tensor:
        columns = op.filters[-1] if op.separable and op.spatial_dims == 2 else None
        return mosaic(op.matrix().unflatten(1, op.patch_shape), columns)

    if isinstance(model, AnalysisOperator):
        return panels({f"{model.filter_count} filters": grid(model)}, (-1, 1), size=5)
    grids = {f"stage {index}": grid(op) for index, op in enumerate(model.operators, 1)}
    return panels(grids, (-1, 1), size=2.6)


def atoms(dictionary: Tensor, shape: Sequence[int]) -> Figure:
    """A dictionary's rows as patches of `shape`."""
    return panels(
        {f"{len(dictionary)} atoms": mosaic(dictionary.unflatten(1, shape))}, (-1, 1), size=6
    )


def costs(values: Sequence[float], *, window: int = 100) -> Figure:
    """Each step's cost and their running mean, against the step on a logarithmic axis."""
    series = torch.tensor(values, dtype=torch.float64, device="cpu")
    sums = torch.cat([series.new_zeros(1), series.cumsum(0)])
    steps = torch.arange(1, len(series) + 1, device="cpu")
    spans = (steps // 10).clamp(1, window)
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="step", ylabel="cost")
    axes.plot(steps, series, color="0.75", linewidth=0.6, label="batch")
    axes.plot(steps, (sums[steps] - sums[steps - spans]) / spans, label="running mean")
    axes.legend()
    return figure


def require_format(path: PathLike) -> None:
    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} needs the extension of a picture, such as .png, .pdf or .svg")


def write(figure: Figure, path: PathLike, *, dpi: int = 120) -> None:
    """Save a figure in the format of the extension, whole or not at all."""
    require_format(path)
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=dpi)
