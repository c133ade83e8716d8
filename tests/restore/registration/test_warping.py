import numpy as np
import pytest
import torch
from scipy import ndimage

from csaol_torch.core.smoothing import blurred
from csaol_torch.restore.registration import warping


def waves(*places):
    return sum(np.sin(0.5 * place + n) * np.cos(0.3 * places[0]) for n, place in enumerate(places))


@pytest.mark.parametrize("sizes", [(31, 40), (20, 23, 21)])
def test_a_shift_reads_a_smooth_scene_between_its_pixels(sizes):
    grid, offsets = np.indices(sizes), [1.3, -0.45, 2.0][: len(sizes)]
    moved = warping.warped(torch.from_numpy(waves(*grid))[None], offsets)[0]
    inner = (slice(6, -6),) * len(sizes)
    wanted = waves(*(place + offset for place, offset in zip(grid, offsets, strict=True)))
    assert np.abs(moved.numpy() - wanted)[inner].max() < 0.05


def test_an_even_field_is_a_shift():
    frame = torch.randn(2, 19, 22, dtype=torch.float64)
    fields = [torch.full((19, 22), offset, dtype=torch.float64) for offset in (-2.6, 0.25)]
    assert torch.allclose(warping.warped(frame, fields), warping.warped(frame, [-2.6, 0.25]))


def test_a_displacement_field_is_undone():
    frame = torch.from_numpy(waves(*np.indices((60, 64))))[None]
    field = warping.spread(torch.randn(2, 3, 3).double(), (60, 64), (0, 0), (60, 64))
    warped = warping.warped(frame, list(field))
    inner = ..., slice(8, -8), slice(8, -8)
    assert (warped - frame)[inner].abs().max() > 0.5
    assert (warping.unwarped(warped, list(field)) - frame)[inner].abs().max() < 0.06


def test_a_region_of_a_field_is_that_of_the_whole():
    nodes = torch.randn(2, 4, 5, dtype=torch.float64)
    whole = warping.spread(nodes, (50, 60), (0, 0), (50, 60))
    assert torch.allclose(warping.spread(nodes, (50, 60), (7, 20), (9, 30)), whole[:, 7:16, 20:50])


def test_the_blur_is_two_running_means():
    values = torch.randn(2, 9, 14, dtype=torch.float64)
    wanted = ndimage.uniform_filter(ndimage.uniform_filter(values, (1, 5, 5)), (1, 5, 5))
    assert np.allclose(blurred(values, 5, 2), wanted)
