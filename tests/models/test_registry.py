"""Denoisers from outside the package."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near, network, operator, same_weights
from torch import nn

import csaol_torch as cs


@cs.register_architecture
class Smoother(nn.Module):
    channels, spatial_dims = 1, 2

    def __init__(self, taps=3):
        super().__init__()
        self.kernel, self.reach = nn.Parameter(torch.zeros(1, 1, taps, taps)), taps // 2

    def arguments(self):
        return {"taps": self.kernel.shape[-1]}

    def forward(self, noisy, sigma):
        padded = F.pad(noisy, [self.reach] * 4, "replicate")
        return noisy + 20 * F.conv2d(padded, self.kernel - self.kernel.mean())


class Scaled(cs.UnrolledDenoiser):
    def __init__(self, op, **sizes):
        super().__init__(op, **sizes)
        self.scale = nn.Parameter(torch.rand(()))


def test_a_new_architecture_trains_is_saved_and_serves_the_commands(csaol, tmp_path, photograph):
    cs.train_denoiser(net := Smoother(5), photograph, steps=150, sigma=25, crop=24, progress=False)
    cs.save(net, path := tmp_path / "net.safetensors")
    assert same_weights(cs.load(path), net) and cs.load(path).provenance["steps"] == 150
    cs.write_image(tmp_path / "a.tif", noisy := cs.add_noise(photograph, 25))
    csaol("denoise", tmp_path / "a.tif", "--out", tmp_path / "b.tif", "--model", path, "--tile", 50)
    assert_near(result := cs.read_image(tmp_path / "b.tif"), net(noisy[None], 25)[0])
    assert cs.psnr(result, photograph) > cs.psnr(noisy, photograph) + 2
    assert "Smoother with 25 parameters" in csaol("show", path).out


def test_any_function_denoises_and_inpaints(photograph):
    def mean(x, sigma):
        return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    noisy, known = cs.add_noise(photograph, 25), torch.rand(photograph.shape) < 0.7
    assert_near(cs.denoise(noisy, 25, mean), mean(noisy, 25))
    assert cs.psnr(cs.inpaint(photograph * known, known, model=mean), photograph) > 27
    with pytest.raises(ValueError, match="returned the shape"):
        cs.denoise(noisy, 25, lambda x, sigma: x[..., 1:])


def test_a_subclass_with_weights_of_its_own_is_saved_once_it_is_registered(tmp_path):
    net, path = Scaled(operator(), stages=2), tmp_path / "a"
    with pytest.raises(ValueError, match=r"\(scale\).*register_architecture"):
        cs.save(net, path)
    assert not path.exists()
    cs.register_architecture(Scaled)
    cs.save(net, path)
    assert type(cs.load(path)) is Scaled and same_weights(cs.load(path), net)
    with pytest.raises(ValueError, match="taken"):
        cs.register_architecture(Scaled, name=type(network()).__name__)
