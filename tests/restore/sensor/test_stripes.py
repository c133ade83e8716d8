import numpy as np
import pytest
import torch
from films import filmed, step
from skimage import data

import csaol_torch as cs
from csaol_torch.noise.stripes import stripe_level


@pytest.fixture
def cell():
    return torch.from_numpy(data.cell()[300:428, 330:458]).float()


def striped(clean, way, sigma=7.0):
    shape = (clean.shape[-2], 1) if way == "rows" else (1, clean.shape[-1])
    return cs.add_noise(clean, 5.0) + sigma * torch.randn(shape)


@pytest.mark.parametrize("way", ["rows", "columns"])
def test_stripes_are_named_and_removed_on_request(cell, way):
    noisy = striped(cell, way)
    with pytest.warns(cs.NoiseWarning, match=f"the {way} have stripes.*--stripes auto"):
        cs.denoise(noisy, 5.0)
    report = cs.denoise_with_report(noisy, stripes="auto")
    assert cs.psnr(report.image, cell) > cs.psnr(noisy, cell) + 8
    assert list(step(report, "stripes")["removed"]) == [way] and not report.notes
    assert abs(report.noises[0].deviation(cell).mean() - 5) < 0.7
    assert abs(report.image.mean() - noisy.mean()) < 0.1
    assert torch.equal(cs.denoise(noisy, stripes=way), report.image)
    assert not cs.denoise_with_report(noisy, 5.0, stripes=False).notes


def test_a_real_column_survives(cell):
    cell[:, 60:62] += 80
    result = cs.denoise(striped(cell, "columns"), stripes="auto")
    assert abs((result - cell)[:, 60:62].mean()) < 15  # their own offsets cannot be known


def test_rows_that_change_with_every_frame_are_removed():
    clean = filmed(np.zeros((4, 2)), (64, 96), data.cell(), (300, 330))
    noisy = striped(clean, "columns") + 7 * torch.randn(4, 64, 1)
    assert cs.psnr(cs.denoise(noisy, axes="TYX", stripes="auto"), clean) > cs.psnr(noisy, clean) + 8


def test_buildings_and_gratings_are_no_stripes():
    columns, rows = torch.arange(200.0), torch.arange(200.0)[:, None]
    windows = 60.0 * ((columns % 9 < 4) & (rows % 14 < 9)) + 30 * (columns % 27 < 2)
    pillars = 100 * torch.rand(25).repeat_interleave(8).expand(200, -1)
    grating = 50 * torch.sin(1.1 * columns).expand(200, -1)
    photographs = [data.brick(), data.rocket()[..., 0], data.page(), data.camera()]
    for picture in (windows, pillars, grating, *map(torch.tensor, photographs)):
        for sigma in (0.5, 10):
            noisy = cs.add_noise(picture.float(), sigma)
            assert stripe_level(np.asarray(noisy)) == stripe_level(np.asarray(noisy).T) == 0


def test_missing_pixels_do_not_spread(cell):
    noisy = striped(cell, "columns")
    noisy[:50, 20:40] = noisy[:, 90] = torch.nan
    errors = cs.denoise(noisy, stripes="auto") - cell
    assert torch.equal(errors.isnan(), noisy.isnan()) and errors.square().nanmean().sqrt() < 3.5
