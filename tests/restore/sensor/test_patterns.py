"""Fixed patterns that are found, and those that calibration frames show."""

import numpy as np
import pytest
import torch
from films import drift, filmed, frame_by_frame, step
from skimage import data

import csaol_torch as cs


@pytest.mark.parametrize("speed, asked, gain", [((0, 0), True, 0.8), ((1.3, -0.7), "auto", 2.5)])
def test_a_fixed_pattern_is_found_and_removed(speed, asked, gain):
    clean = filmed(drift(12, speed), (80, 80))
    noisy = cs.add_noise(clean, 6.0) + 7 * torch.randn(80, 80)
    report = cs.denoise_with_report(noisy, axes="TYX", fixed_pattern=asked)
    alone = frame_by_frame(noisy[::4])
    assert cs.psnr(report.image, clean) > cs.psnr(alone, clean[::4]) + gain
    assert 5 < step(report, "fixed pattern")["sigmas"][0] < 8
    assert 5 < report.noises[0].deviation(clean).mean() < 7


def test_a_pattern_that_outweighs_a_faint_scene_still_goes():
    clean = filmed(drift(12), (96, 96), data.cell() / 2, (300, 350))
    noisy = cs.add_noise(clean, 6.0) + 7 * torch.randn(96, 96)
    assert step(cs.denoise_with_report(noisy, axes="TYX"), "fixed pattern")


@pytest.mark.parametrize("speed", [(0, 0), (1, -1)])
def test_the_grain_of_a_specimen_stays(speed):
    grainy = filmed(drift(8, speed), picture=data.camera() + 8 * torch.randn(512, 512).numpy())
    report = cs.denoise_with_report(noisy := cs.add_noise(grainy, 4.0), axes="TYX")
    assert step(report, "fixed pattern") is None
    assert cs.psnr(report.image, grainy) > cs.psnr(noisy, grainy) + 6


def test_a_movie_without_one_gets_none():
    noisy = cs.add_noise(filmed(np.zeros((8, 2))), 15.0)
    assert step(cs.denoise_with_report(noisy, axes="TYX"), "fixed pattern") is None


@pytest.fixture
def sensor(photograph):
    """The scene, the dark level and the gains, which have a mean of 1."""
    clean = photograph[0, :64, :80]
    gains = torch.linspace(0.6, 1.2, 80) * (1 + 0.08 * torch.randn(64, 80))
    return clean, 100 + 8 * torch.randn(64, 80), gains / gains.mean()


def test_calibration_gives_the_scene(sensor):
    clean, dark, gains = sensor
    noise = 5 * torch.randn(64, 80)
    darks = dark + 5 * torch.randn(40, 64, 80)
    darks[3, 10, 10] = 60000  # a cosmic ray
    result = cs.denoise(clean * gains + dark + noise, dark=darks, flat=3000 * gains + dark)
    assert cs.psnr(result, clean) > cs.psnr(cs.denoise(clean + noise), clean) - 1
    assert abs(result.mean() - clean.mean()) < 0.3


def test_a_flat_without_its_dark_and_dead_pixels(sensor):
    clean, dark, gains = sensor
    noisy = clean * gains + dark
    gains[5, 7] = 0
    report = cs.denoise_with_report(noisy, 0.0, dark=dark, flat=gains)
    assert report.image[5, 7] == noisy[5, 7] and report.ignored == 1
    report.image[5, 7] = clean[5, 7]
    assert (report.image - clean).abs().max() < 0.1


@pytest.mark.parametrize(
    "axes, shape, frame",
    [
        ("YXS", (8, 9, 3), (8, 9, 3)),
        ("YXS", (8, 9, 3), (8, 9)),
        ("TYXS", (2, 8, 9, 3), (4, 8, 9, 3)),
        ("ZCYX", (3, 2, 8, 9), (2, 8, 9)),
        ("TYX", (3, 8, 9), (1, 8, 9)),
    ],
)
def test_frames_come_in_the_images_own_layout(axes, shape, frame):
    image, dark = torch.rand(shape), torch.rand(frame)
    wanted = dark[..., None] if frame == (8, 9) else dark.mean(0) if len(frame) == 4 else dark
    assert torch.allclose(cs.denoise(image, 0.0, axes=axes, dark=dark), image - wanted, atol=1e-6)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"dark": torch.ones(40, 41)}, r"dark frame has shape \(40, 41\).*\(40, 40\)"),
        ({"flat": torch.ones(40)}, "flat frame has shape"),
        ({"dark": torch.full((40, 40), torch.nan)}, "no real, finite values"),
        ({"flat": torch.zeros(40, 40)}, "no brighter than zero"),
        ({"dark": torch.full((40, 40), 900.0), "flat": torch.full((40, 40), 90.0)}, "swapped"),
        ({"stripes": "diagonal"}, "stripes must be"),
        ({"fixed_pattern": "yes"}, "fixed_pattern must be"),
        ({"mosaic": "RGB"}, "mosaic must be"),
        ({"mosaic": "RGGB", "stripes": "rows"}, "too small"),
    ],
)
def test_impossible_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        cs.denoise(torch.rand(40, 40), **options)
