import pytest
import torch
from helpers import assert_near
from skimage import data

import csaol_torch as cs

POOLED = 1, 2, 1


def features(**options):
    net = cs.FeatureDenoiser(stages=3, filters=8, **options)
    generator = torch.Generator().manual_seed(0)
    for parameter in net.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    return net


@pytest.mark.parametrize(
    "shape, options",
    [
        ((2, 2, 17, 23), {}),
        ((1, 1, 1, 3), {}),
        ((2, 3, 17, 23), {"channels": 3, "pooling": POOLED}),
    ],
)
def test_the_fused_result_and_gradients_are_those_of_plain_float64(shape, options):
    y, spectrum, found = torch.rand(shape), 2 * torch.rand(*shape[:2], 7, 7), []
    for backend, dtype in (("cpu", torch.float32), ("reference", torch.float64)):
        net, given = features(**options).to(dtype), y.to(dtype, copy=True).requires_grad_()
        with cs.use_backend(backend):
            result = net(given, 0.2, spectrum)
            found.append([result, *torch.autograd.grad(result.square().sum(), [net.modes, given])])
    for fused, plain in zip(*found, strict=True):
        assert_near(fused, plain, 2e-4)


@pytest.mark.parametrize("pooling, height, seam", [((1,), 61, 1e-5), (POOLED, 62, 5e-3)])
def test_units_rotations_and_tiles_do_not_matter(pooling, height, seam):
    net, y = features(pooling=pooling), torch.rand(1, 1, height, 70)
    result = net(y, 0.2)
    assert (result - y).abs().max() > 0.05
    assert_near(net(300 * y - 7, 60), 300 * result - 7, 1e-4)
    assert_near(net(y.rot90(1, (2, 3)), 0.2), result.rot90(1, (2, 3)))
    assert_near(net(y, 0.2, torch.ones(1, 7, 7)), result, 1e-4)
    assert_near(cs.denoise(y, 0.2, net, tile=21), result, seam)


def test_a_flat_picture_stays_flat_beside_an_edge_beyond_the_receptive_field():
    net, y = features(), torch.zeros(1, 1, 9, 50)
    y[..., 40:] = 100
    assert net(y, 1.0)[..., : 40 - net.reach].abs().max() < 1e-3


def test_it_trains_resumes_and_is_saved(tmp_path, photograph):
    options = {"steps": 54, "crop": 16, "batch_size": 1, "progress": False, "noise": "sensors"}
    whole, parted = features(), features()
    result = cs.train_denoiser(whole, photograph, **options)
    options |= {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    cs.train_denoiser(parted, photograph, callback=lambda step, _: step == 51, **options)
    assert cs.train_denoiser(parted, photograph, resume=True, **options).losses == result.losses
    cs.save(whole, tmp_path / "net")
    noisy = cs.add_noise(photograph, 25)
    scores = [cs.psnr(cs.denoise(noisy, 25, n), photograph) for n in (features(), tmp_path / "net")]
    assert scores[1] > scores[0] + 1


@pytest.mark.parametrize("name", ["grey-large-v2", "grey-large-v3", "rgb-large-v3"])
def test_a_shipped_one_beats_the_default_and_its_tiles_equal_the_whole(name):
    picture = data.camera() if "grey" in name else data.astronaut()[:300].transpose(2, 0, 1)
    clean = torch.from_numpy(picture).float()
    noisy = cs.add_noise(clean, 25)
    whole = cs.denoise(noisy, 25, name)
    assert cs.psnr(whole, clean) > cs.psnr(cs.denoise(noisy, 25), clean)
    assert (cs.denoise(noisy, 25, name, tile=256) - whole).abs().max() < 0.01 * 25


def test_sizes_that_cannot_be_built_are_named():
    with pytest.raises(ValueError, match="come in fours"):
        cs.FeatureDenoiser(filters=10)
    with pytest.raises(ValueError, match="pooling"):
        cs.FeatureDenoiser(pooling=(1, 0))
    with pytest.raises(ValueError, match="stages"):
        cs.FeatureDenoiser(stages=0)
