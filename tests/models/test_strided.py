"""What the shipped strided networks must not lose to their stride."""

import pytest
import torch

import csaol_torch as cs
from csaol_torch.models.files import shipped_models
from csaol_torch.models.tiling import GRID

STRIDED = "grey-v3", "grey-fast-v4", "rgb-v4", "rgb-fast-v5", "volume-fast-v4"


def inside(values):
    return values[(..., *[slice(8, -8)] * (values.ndim - 2))]


def test_blocks_start_on_the_lattices_of_every_shipped_network():
    assert all(GRID % getattr(cs.load(name), "alignment", 1) == 0 for name in shipped_models())


@torch.no_grad()
@pytest.mark.parametrize("name", STRIDED)
def test_a_shift_by_one_pixel_changes_far_less_than_the_error(request, name):
    net = cs.load(name)
    picture = {"gre": "photograph", "rgb": "colour", "vol": "volume"}[name[:3]]
    clean = request.getfixturevalue(picture)[None]
    noisy, later = cs.add_noise(clean, 25), (..., *[slice(1, None)] * net.spatial_dims)
    result, moved = net(noisy, 25)[later], net(noisy[later], 25)
    assert inside(moved - result).norm() < 0.35 * inside(result - clean[later]).norm()


@torch.no_grad()
@pytest.mark.parametrize("name", STRIDED)
@pytest.mark.parametrize("slope", [0, 0.1])
def test_flat_areas_and_ramps_show_no_grid(name, slope):
    net = cs.load(name)
    shape = 1, net.channels, *[24] * (net.spatial_dims - 2), 112, 112
    ramp = (slope * torch.arange(112)).expand(shape)
    errors = inside(net(cs.add_noise(ramp, 1), 1) - ramp)
    cells = errors.reshape(-1, 12, GRID, 12, GRID)
    assert cells.mean((0, 1, 3)).std() < 0.01


@torch.no_grad()
@pytest.mark.parametrize("name", ["grey-v3", "grey-fast-v4"])
def test_faint_points_keep_as_much_of_their_height_as_without_a_stride(name):
    places = torch.arange(192) % 24 - 11 + 0.37 * (torch.arange(192) // 24)
    profile = torch.exp(-places.square() / 2)
    points = 4 * profile.outer(profile)[None, None]
    noisy = cs.add_noise(points, 1)
    strided, plain = ((cs.load(each)(noisy, 1) * points).sum() for each in (name, "grey-v2"))
    assert strided > plain
