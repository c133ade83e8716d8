import pytest
import torch
from helpers import assert_near

from csaol_torch.core.cells import Cells


@pytest.mark.parametrize("start, stop", [(0, 50), (3, 70), (16, 61), (13, 64)])
def test_a_block_sees_the_cells_of_the_whole(start, stop):
    values = torch.rand(2, 12, 70, dtype=torch.float64)
    whole, block = Cells((4, 8), (0, 0), (12, 70)), Cells((4, 8), (0, start), (12, stop - start))
    assert_near(whole.sums(values)[:, 1, 2], values[:, 4:8, 16:24].sum((1, 2)))
    assert_near(block.sums(values[..., start:stop]).sum(), values[..., start:stop].sum())
    _, reach = Cells.reach((4, 8))
    found = block.spread(block.sums(values[..., start:stop]))[..., reach:-reach]
    assert_near(found, whole.spread(whole.sums(values))[..., start + reach : stop - reach])
