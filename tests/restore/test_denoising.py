import pytest
import torch
from helpers import assert_near, network, operator

import csaol_torch as cs
from csaol_torch.kernels import memory
from csaol_torch.models import tiling

MODELS = [None, "operator-v1"]


@pytest.mark.parametrize("model, gain", [(None, 8.5), ("operator-v1", 6)])
def test_a_noisy_picture_alone_gets_better(photograph, model, gain):
    noisy = cs.add_noise(photograph, 25)
    assert cs.estimate_noise(noisy) == pytest.approx(25, rel=0.05)
    assert cs.psnr(cs.denoise(noisy, model=model), photograph) > cs.psnr(noisy, photograph) + gain


def test_colour_and_volume_models_beat_the_grey_one_on_their_own_data(colour, photograph):
    volume = torch.stack([photograph[0, n // 2 : n // 2 + 40, 40:90] for n in range(20)])
    for clean, dims in ((colour, 2), (volume, 3)):
        noisy = cs.add_noise(clean, 25)
        ours, grey = (
            cs.psnr(cs.denoise(noisy, 25, m, spatial_dims=dims), clean) for m in (None, "grey-v1")
        )
        assert ours > grey + 1


@pytest.mark.parametrize("model", MODELS)
def test_units_do_not_matter(photograph, model):
    y = cs.add_noise(photograph[0, :40, :50], 10).round().clamp(min=0)
    wanted = cs.denoise(y, 10, model)
    for dtype in (torch.int32, torch.uint16):
        assert torch.equal(cs.denoise(y.to(dtype), 10, model), wanted)
    assert_near(cs.denoise(y.numpy() / 255 - 3, 10 / 255, model), wanted / 255 - 3)
    assert torch.equal(cs.denoise(y, 0, model), y)


@pytest.mark.parametrize("model", ["grey-v1", "operator-v1"])
@pytest.mark.parametrize("channels", [2, 3, 5])
def test_batches_and_channels_are_separate_calls(model, channels):
    y, sigma = torch.rand(2, channels, 13, 17), torch.tensor([0.02, 0.2])
    found = cs.denoise(y, sigma, model)
    for image, channel in ((0, 0), (1, -1)):
        assert_near(found[image, channel], cs.denoise(y[image, channel], sigma[image], model), 1e-4)


@pytest.mark.parametrize(
    "make, shape",
    [(network, (91, 77)), (lambda: network((3, 3, 3)), (31, 9, 40)), (operator, (150, 131))],
)
def test_tiles_equal_the_whole(make, shape, monkeypatch):
    model, y = make(), torch.rand(shape).cumsum(-1)
    wanted = cs.denoise(y, 0.3, model)
    assert_near(cs.denoise(y, 0.3, model, tile=20), wanted)
    monkeypatch.setattr(tiling, "_TILE_VALUES", 100)
    monkeypatch.setattr(memory, "_LARGE", 100)
    assert_near(cs.denoise(y, 0.3, model), wanted)


@pytest.mark.parametrize("enabled", [True, False])
def test_no_graph_is_built_and_the_grad_mode_stays(enabled):
    y = torch.rand(12, 12, requires_grad=True)
    with torch.set_grad_enabled(enabled):
        results = cs.denoise(y, 0.1), cs.inpaint(y, y > 0.3, model=network(), tolerance=9)
        assert torch.is_grad_enabled() == enabled
    assert not any(result.requires_grad for result in results)


def test_poisson_gaussian_noise_is_estimated_and_removed_without_bias(photograph):
    clean = photograph.repeat(1, 2, 2)
    noisy = cs.add_poisson_noise(clean, 12.0, sigma=4.0)
    assert cs.estimate_poisson_gaussian(noisy).gain == pytest.approx(12, rel=0.15)
    result = cs.denoise(noisy, noise="poisson-gaussian")
    assert cs.psnr(result, clean) > cs.psnr(cs.denoise(noisy, noise="gaussian"), clean) + 1
    dim = cs.add_poisson_noise(torch.full((200, 200), 2.0), 1.0, sigma=0.5)
    assert cs.denoise(dim, noise=(1.0, 0.25)).mean() == pytest.approx(2, abs=0.04)


@pytest.mark.parametrize(
    "image, options, cause",
    [
        (torch.rand(9, 9), {"sigma": -1}, "not negative"),
        (torch.rand(2, 9, 9), {"sigma": [1, 2, 3]}, "each of the 2 channels"),
        (torch.full((9, 9), torch.nan), {}, "81 NaN"),
        (torch.rand(2, 9, 9), {"model": "rgb-v1"}, "3 channels, but the image has 2"),
        (torch.rand(9, 9), {"model": "volume-v1"}, "3 spatial axes"),
        (torch.rand(9, 9), {"noise": "speckle"}, "speckle"),
    ],
)
def test_mistakes_are_named(image, options, cause):
    with pytest.raises(ValueError, match=cause):
        cs.denoise(image, **options)


def test_strength_multiplies_the_level_and_init_is_where_an_operator_starts(photograph):
    noisy, steps = cs.add_noise(photograph[:, :40, :50], 10), []
    assert_near(cs.denoise(noisy, 10, strength=1.5), cs.denoise(noisy, 15))
    assert torch.equal(cs.denoise(noisy, strength=0), noisy)
    wanted = cs.denoise(noisy, 10, "operator-v1")
    for init in (wanted + 30 * torch.randn_like(wanted), wanted):
        found = cs.denoise(noisy, 10, "operator-v1", init=init, callback=lambda *_: True)
        steps.append((found - wanted).norm())
    assert steps[1] < 0.8 * steps[0]
