"""Pictures of filters, costs, images and noise. No function opens a window."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.image import imsave
from torch import Tensor, nn

from .core import cosines
from .core.files import PathLike, atomic
from .models.protocol import operators_of
from .nn.operator import AnalysisOperator
from .noise.fitting import measured_levels
from .noise.model import NoiseModel

_LARGEST_VIEW = 2048
_MOST_COMPONENTS = 12  # that one panel shows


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


def filters(model: nn.Module) -> Figure:
    """An operator's filters, or the spatial filters of each stage of a network."""

    def grid(op: AnalysisOperator) -> Tensor:
        columns = op.filters[-1] if op.separable and op.spatial_dims == 2 else None
        return mosaic(op.matrix().unflatten(1, op.patch_shape), columns)

    if isinstance(model, AnalysisOperator):
        return panels({f"{model.filter_count} filters": grid(model)}, (-1, 1), size=5)
    grids = {f"stage {index}": grid(op) for index, op in enumerate(operators_of(model), 1)}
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


def comparison(before: Tensor, after: Tensor) -> list[Tensor]:
    """Shades from 0 to 1 for two (C, *spatial) images on one scale, and for their difference.

    The difference is grey at zero, and spans three times its root mean square.
    """
    before, after = _view(before), _view(after)
    low, high = _extremes(after)
    residual = (before - after).nan_to_num(0, 0, 0)
    shades = [(image - low) / (high - low or 1) for image in (before, after)]
    shades.append(0.5 + residual / (6 * float(residual.square().mean().sqrt()) or 1))
    return [image.nan_to_num().clamp(0, 1) for image in shades]


def _view(image: Tensor) -> Tensor:
    """(H, W) or (H, W, 3): the middle of the middle slice, with up to four channels in a row."""
    image = image[:, image.shape[1] // 2] if image.ndim == 4 else image
    image = image if image.ndim == 3 else image[:, None].expand(-1, 32, -1)
    for axis in (1, 2):
        size = image.shape[axis]
        image = image.narrow(axis, max(0, size - _LARGEST_VIEW) // 2, min(size, _LARGEST_VIEW))
    image = (image.abs() if image.is_complex() else image).detach().cpu().double()
    return image.movedim(0, -1) if len(image) == 3 else torch.cat(image[:4].unbind(), 1)


def _extremes(image: Tensor) -> list[float]:
    values = image.flatten()[:: image.numel() // 2**18 * 2 + 1].double()
    values = values[values.isfinite()]
    return values.quantile(values.new_tensor([0.001, 0.999])).tolist() if len(values) else [0, 1]


def noise(model: NoiseModel, image: Tensor) -> Figure:
    """The noise level function, beside the flat blocks of (C, *spatial); and the power spectrum."""
    image = (image.real if image.is_complex() else image).detach().cpu()
    figure = Figure((9, 3.8), layout="constrained")
    figure.suptitle(str(model), fontsize=9, wrap=True)
    level, power = figure.subplots(1, 2)
    identity = torch.eye(model.channels, dtype=torch.float64, device="cpu")
    spectra = model.spectrum_along(identity).flatten(1) @ cosines.rings(model.spatial_dims).T
    for index, measured in enumerate(measured_levels(model, image)[:6]):
        colour = ("C3", "C2", "C0")[index] if len(image) == 3 else f"C{index}"
        low, high = _extremes(image[index])
        values = torch.linspace(low, high, 200, dtype=torch.float64, device="cpu")
        sigmas = model.laws[index % len(model.laws)].deviation(values)
        level.plot(values, sigmas, color=colour, label=f"channel {index + 1}")
        level.plot(*measured, ".", color=colour)
        power.stairs(
            spectra[index % len(spectra)] + 1e-4, cosines.EDGES, baseline=None, color=colour
        )
    level.set(xlabel="value", ylabel="sigma", ylim=(0, None))
    level.set_title("noise level function, and flat blocks scaled to it", fontsize=9)
    level.legend(fontsize=8)
    power.set(xlabel="frequency over Nyquist's", ylabel="power; white noise has 1", yscale="log")
    power.set_ylim(min(0.1, power.get_ylim()[0]), max(10, power.get_ylim()[1]))
    power.set_title("noise power spectrum", fontsize=9)
    return figure


def components(factors: dict[str, list[list[float]]]) -> Figure:
    """For each factor's name, its strongest components, one above the other."""
    figure = Figure((9, 3.8 * len(factors)), layout="constrained")
    panels = figure.subplots(len(factors), squeeze=False)[:, 0]
    for panel, (name, rows) in zip(panels, factors.items(), strict=True):
        for number, row in enumerate(rows[:_MOST_COMPONENTS], 1):
            largest = max(map(abs, row)) or 1
            panel.plot([number - value / (2 * largest) for value in row], linewidth=1)
        panel.set(title=f"{name}: rank {len(rows)}", ylabel="component")
        panel.invert_yaxis()
    return figure


def write_pixels(shades: Tensor, path: PathLike) -> None:
    """Save (H, W) or (H, W, 3) shades from 0 to 1, pixel for pixel."""
    with atomic(path) as temporary:
        imsave(temporary, shades.contiguous().numpy(), cmap="gray", vmin=0, vmax=1)


def require_format(path: PathLike) -> None:
    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} needs the extension of a picture, such as .png, .pdf or .svg")


def write(figure: Figure, path: PathLike, *, dpi: int = 120) -> None:
    """Save a figure in the format of the extension, whole or not at all."""
    require_format(path)
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=dpi)
