import numpy as np
import pytest
import tifffile
import torch
from helpers import assert_near

import csaol_torch as cs


def test_frames_help_each_other_but_keep_their_brightness_and_a_flash(photograph):
    clean = photograph[:, :64, :64] * torch.linspace(1, 0.3, 12).view(-1, 1, 1)
    clean[5, 20:28, 30:38] += 60
    noisy = cs.add_poisson_noise(clean, 3.0)
    result = cs.denoise(noisy, axes="TYX")
    assert_near(result.mean((1, 2)) / noisy.mean((1, 2)), torch.ones(12), 0.005)
    flash = (result - clean)[4:7, 21:27, 31:37].mean((1, 2))
    assert flash.abs().max() < 9
    assert cs.psnr(result, clean) > cs.psnr(cs.denoise(noisy, axes="PYX"), clean) + 1


def test_any_order_of_axes_gives_the_same(volume):
    clean = torch.stack([volume[0, :12, :32], 5 * volume[0, 12:, :32].flip(1)]).unflatten(1, (2, 6))
    noisy = torch.stack([cs.add_noise(clean[0], 10), cs.add_noise(clean[1], 80, seed=1)])
    report = cs.denoise_with_report(noisy, axes="CTZYX", spacing=(1, 1, 1))
    assert report.model == "volume-v2"
    assert_near(
        report.noises[0].deviation(clean[:, 0]).mean((1, 2, 3)) / torch.tensor([10, 80]),
        [1, 1],
        0.15,
    )
    order = 1, 2, 0, 3, 4
    assert_near(
        cs.denoise(noisy.permute(order), axes="TZCYX", spacing=(1, 1, 1)),
        report.image.permute(order),
    )
    given = cs.denoise(noisy.permute(order), [10, 80], "volume-v2", axes="TZCYX")
    assert_near(given[1, :, 1], cs.denoise(noisy[1, 1], 80, spatial_dims=3))


def test_only_samples_are_colour(colour):
    noisy = cs.add_noise(colour, 20)
    assert_near(cs.denoise(noisy.permute(1, 2, 0), axes="YXS"), cs.denoise(noisy).permute(1, 2, 0))
    assert_near(cs.denoise(noisy, axes="CYX")[1], cs.denoise(noisy[1]), 1e-3)
    with pytest.warns(UserWarning, match="axes='YXS'"):
        cs.denoise(noisy.permute(1, 2, 0), 20)


def test_thick_slices_are_taken_one_by_one_along_whichever_axis_they_lie(scene):
    clean = scene[0].unfold(0, 64, 64).unfold(1, 64, 64).flatten(0, 1)
    noisy = cs.add_noise(clean, 20)
    report = cs.denoise_with_report(noisy.permute(1, 2, 0), 20, axes="ZYX", spacing=(1, 1, 8))
    assert report.model == "grey-v3"
    assert cs.psnr(report.image.permute(2, 0, 1), clean) > cs.psnr(
        cs.denoise(noisy, 20, spatial_dims=3), clean
    )


@pytest.mark.parametrize("axes, cause", [("YX", "are 2"), ("QYX", "letter Q"), ("YYX", "twice")])
def test_wrong_axes_are_named(axes, cause):
    with pytest.raises(ValueError, match=cause):
        cs.denoise(torch.zeros(5, 6, 7), axes=axes)


def test_the_command_takes_the_axes_from_the_file_or_the_flag(tmp_path, stack, csaol):
    tifffile.imwrite(named := tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TYX"})
    np.save(bare := tmp_path / "a.npy", stack)
    assert "axes: TYX" in csaol("denoise", named, "--out", tmp_path / "b.tif").out
    csaol("denoise", bare, "--out", tmp_path / "c.tif", "--axes", "TYX")
    first, second = (cs.open_image(tmp_path / name) for name in ("b.tif", "c.tif"))
    assert first.axes == second.axes == "TYX" and torch.equal(first.read(), second.read())
