"""Strided networks beside plain ones: shifts, grids, faint points, and weak and strong noise."""

import torch
from common import images, mean_psnr, parser, start, table

import csaol_torch as cs
from csaol_torch.core import multilinear
from csaol_torch.models.tiling import GRID

SIGMA, RIM, SLOPES, EXTREMES = 25, 8, (0, 0.1, 0.3, 1, 3), (1, 100, 400)
MODELS = {
    "grey": ("grey-v2", "grey-v3", "grey-fast-v3", "grey-fast-v4"),
    "colour": ("rgb-v3", "rgb-v4", "rgb-fast-v4", "rgb-fast-v5"),
    "volume": ("volume-v2", "volume-fast-v3", "volume-fast-v4"),
}


def inside(values):
    return values[(slice(None), *[slice(RIM, -RIM)] * (values.ndim - 1))]


def shift_change(net, clean):
    """How much the result changes when the picture starts a pixel later, over its error."""
    noisy, later = cs.add_noise(clean, SIGMA), (slice(None), *[slice(1, None)] * (clean.ndim - 1))
    result, moved = net(noisy[None], SIGMA)[0][later], net(noisy[later][None], SIGMA)[0]
    return float(inside(moved - result).norm() / inside(result - clean[later]).norm())


def grid(net, slope):
    """On a noisy ramp of `slope` σ a pixel: the part of the error that repeats, in σ."""
    edge = 256 if net.spatial_dims == 2 else 64
    steps = slope * torch.arange(edge)
    ramp = (steps + steps[:, None] / 2).expand(net.channels, *[edge] * net.spatial_dims)
    errors = inside(net(cs.add_noise(ramp, 1)[None], 1)[0] - ramp)
    cells = (edge - 2 * RIM) // GRID
    return float(errors.reshape(-1, cells, GRID, cells, GRID).mean((0, 1, 3)).std())


def kept_height(net):
    """The share that is left of Gaussian points of 4 σ, with a width σ of one pixel."""
    index = torch.arange(256 if net.spatial_dims == 2 else 96)
    profile = torch.exp(-((index % 32 - 15 + 0.37 * (index // 32)) ** 2) / 2)
    points = 4 * multilinear.kronecker([profile] * net.spatial_dims)
    points = points.view([len(index)] * net.spatial_dims).expand(
        1, net.channels, *[-1] * net.spatial_dims
    )
    return float((net(cs.add_noise(points, 1), 1) * points).sum() / points.square().sum())


def clean_images(data):
    brain = cs.read_image(data / "mni152_t1.nii.gz")[:, 98:162, 84:148, 60:124]
    return {
        "grey": images(data / "Set12")[:7],
        "colour": images(data / "CBSD68")[:4],
        "volume": [brain],
    }


def rows(arguments):
    for kind, cleans in clean_images(arguments.data).items():
        for name in MODELS[kind]:
            net = cs.load(name)
            shift = max(shift_change(net, clean) for clean in cleans)
            grids = grid(net, 0), max(grid(net, slope) for slope in SLOPES)
            scores = (
                mean_psnr(lambda y, s=s, n=net: n(y[None], s)[0], cleans, s) for s in EXTREMES
            )
            figures = (f"{value:.3f}" for value in grids)
            yield (
                name,
                f"{shift:.2f}",
                *figures,
                f"{kept_height(net):.2f}",
                *(f"{dB:.2f}" for dB in scores),
            )


if __name__ == "__main__":
    header = ["network", "a shift's change, over the error", "grid where flat, σ", "on ramps, σ"]
    header += ["a faint point's height", *(f"dB at σ = {sigma}" for sigma in EXTREMES)]
    with torch.no_grad():
        table(header, rows(start(parser(__doc__))))
