import pytest
import torch
from helpers import assert_near, network, operator

import csaol_torch as cs
from csaol_torch.core import cosines

PLAIN = {"stages": 3, "pooling": (1, 2, 1)}
STRIDED = {"stages": 6, "pooling": (1, 1, 2, 2, 1, 1), "strides": (2, 2, 2, 2, 2, 1)}
either_kind = pytest.mark.parametrize("sizes", [PLAIN, STRIDED], ids=["plain", "strided"])


def adaptive(patch=(3, 3), channels=1, sizes=PLAIN):
    net = cs.AdaptiveDenoiser(operator(patch), channels=channels, **sizes)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return net


@pytest.mark.parametrize("channels", [1, 3])
def test_it_starts_as_the_white_network_and_a_flat_spectrum_is_white_noise(channels):
    white, y = network(channels=channels), torch.rand(2, channels, 19, 22)
    assert_near(cs.AdaptiveDenoiser.from_white(white, coarse=2)(y, 0.2), white(y, 0.2), 1e-4)
    net = adaptive(channels=channels)
    assert_near(net(y, 0.2, torch.ones(channels, 7, 7)), net(y, 0.2), 1e-4)


@pytest.mark.parametrize("shape", [(2, 1, 17, 23), (1, 3, 9, 14), (1, 1, 5, 9, 7)])
@either_kind
def test_the_fused_result_and_gradient_are_those_of_plain_float64(shape, sizes):
    patch, y = (3,) * (len(shape) - 2), torch.rand(shape)
    spectrum = 2 * torch.rand(*shape[:2], *[cosines.CELLS] * len(patch))
    found = []
    for backend, dtype in (("cpu", torch.float32), ("reference", torch.float64)):
        net = adaptive(patch, shape[1], sizes).to(dtype)
        with cs.use_backend(backend):
            result = net(y.to(dtype), 0.2, spectrum)
            found.append([result, *torch.autograd.grad(result.square().sum(), net.modes)])
    for fused, plain in zip(*found, strict=True):
        assert_near(fused, plain, 2e-4)


@either_kind
def test_units_do_not_matter_and_tiles_equal_the_whole(sizes):
    net, y, spectrum = adaptive(sizes=sizes), torch.rand(1, 1, 61, 70), 2 * torch.rand(1, 7, 7)
    assert_near(net(300 * y - 7, 60, spectrum), 300 * net(y, 0.2, spectrum) - 7, 1e-4)
    # The deeper network's halo is measured, and shorter than its receptive field.
    tolerance = 1e-3 if sizes is STRIDED else 1e-5
    assert_near(cs.denoise(y, 0.2, net, tile=21), cs.denoise(y, 0.2, net), tolerance)


def test_a_strided_network_is_saved_and_shifts_with_its_alignment(tmp_path):
    cs.save(net := adaptive(sizes=STRIDED), tmp_path / "net")
    y = torch.nn.functional.pad(torch.randn(1, 1, 9, 9), [60] * 4)
    assert torch.equal(cs.load(tmp_path / "net")(y, 0.5), net(y, 0.5)) and net.alignment == 4
    moved = [net(y.roll((n, n), (2, 3)), 0.5).roll((-n, -n), (2, 3)) for n in (0, 4, 2)]
    assert_near(moved[1], moved[0])
    assert (moved[2] - moved[0]).abs().max() > 0.01


@pytest.mark.parametrize(
    "sizes, cause",
    [({"strides": (3,)}, "1 or 2"), ({"strides": (2,), "dilations": (4,)}, "multiple of 4"),
     ({"strides": ()}, "strides")],
)  # fmt: skip
def test_a_stride_that_no_kernel_has_is_refused(sizes, cause):
    with pytest.raises(ValueError, match=cause):
        cs.AdaptiveDenoiser(operator(), **sizes)
