"""A flat may light any share of the sensor."""

import numpy as np
import pytest
import torch

from csaol_torch.restore.pipeline.frames import illumination_of


def field(radius):
    return torch.tensor(np.hypot(*np.ogrid[-64:64, -64:64]) < radius)[None]


def dark_frame(seed):
    return torch.tensor(np.random.default_rng(seed).normal(100, 2, (1, 128, 128))).float()


@pytest.mark.parametrize("radius", [6, 45, 86, 200])
@pytest.mark.parametrize("level", [50, 1000])
def test_the_lit_part_is_found_and_a_swapped_pair_is_refused(radius, level):
    lit = field(radius)
    flat, dark = level * lit + dark_frame(0), dark_frame(1)
    flat[0, 0, 0] = 65535
    found = illumination_of(flat, dark).isfinite()
    slivers = 4 * (radius == 86)  # where an unlit corner ends, it is one pixel wide
    assert found[lit].all() and found[~lit].sum() <= slivers
    with pytest.raises(ValueError, match="swapped"):
        illumination_of(dark, flat)


def test_a_second_dark_frame_is_no_flat():
    with pytest.raises(ValueError, match="no brighter"):
        illumination_of(dark_frame(0), dark_frame(1))


@pytest.mark.parametrize("level", [1.0, 2.57])
def test_a_normalised_flat_has_lost_its_dark_already(level):
    flat = level * field(45)
    assert torch.equal(illumination_of(flat, dark_frame(0)).nan_to_num(), flat)


def test_dim_sites_and_corners_stay_beside_a_dead_column():
    sites = torch.tensor([[0.4, 1], [1, 0.15]]).repeat(64, 64)
    flat = 1000 * sites * torch.linspace(0.3, 1, 128) + dark_frame(0)
    flat[..., 40] = 0
    assert torch.equal(illumination_of(flat, dark_frame(1)).isfinite(), flat > 0)
