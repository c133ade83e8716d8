import warnings

import pytest
import torch
from helpers import network, same_weights

import csaol_torch as cs

HALVED = cs.Downsampling(2)


def small():
    return cs.UnrolledReconstructor(network(), 2)


def trained(source, physics=HALVED, net=None, **options):
    net = net or small()
    options = {"sigma": 8.0, "steps": 4, "crop": 24, "batch_size": 2} | options
    return net, cs.train_reconstructor(net, source, physics, progress=False, **options)


def score(net, physics, clean, sigma=8.0):
    y = cs.add_noise(physics.A(clean), sigma, seed=1)
    return cs.psnr(net(y, physics, sigma).detach(), clean)


def test_training_helps_on_another_picture(scene, colour):
    net, result = trained(scene, steps=60, lr=0.03)
    assert result.steps == 60 and result.stop_reason == "max_steps"
    assert score(net, HALVED, colour[:1]) > score(small(), HALVED, colour[:1]) + 0.3


def test_it_learns_from_measurements_alone(scene, colour):
    physics = cs.Masking(torch.rand(32, 32) < 0.7)
    crops = scene.unfold(1, 32, 32).unfold(2, 32, 32).reshape(-1, 1, 32, 32)
    y = physics.A(cs.add_noise(crops, 15.0, seed=0))
    net, _ = trained(y, physics, measured=True, sigma=15.0, steps=60, lr=0.03, crop=None)
    clean = colour[:1, 30:62, 30:62]
    assert score(net, physics, clean, 15.0) > score(small(), physics, clean, 15.0) + 0.2


def test_a_function_draws_a_physics_for_each_batch_from_the_seed_alone(scene):
    masks = []

    def draw(batch):
        masks.append(torch.rand(batch.shape[-2:]) < 0.5)
        return cs.Masking(masks[-1])

    first, second = small(), small()
    state = torch.get_rng_state()
    trained(scene, draw, first)
    assert torch.equal(torch.get_rng_state(), state) and not torch.equal(masks[-1], masks[-2])
    torch.manual_seed(5)
    assert same_weights(first, trained(scene, draw, second)[0])


def test_complex_images_and_a_physics_of_one_size(scene):
    physics = cs.CartesianMRI(torch.rand(64, 64) < 0.5)
    net, result = trained([scene * (1j * scene / 200).exp()], physics, crop=None)
    assert all(map(torch.isfinite, torch.tensor(result.losses))) and not same_weights(net, small())


def test_a_stopped_run_resumes_to_the_same_weights(scene, tmp_path):
    def stop(step, loss):
        if step == 3:
            raise KeyboardInterrupt

    options = {"steps": 6, "checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        trained(scene, callback=stop, **options)
    with pytest.raises(ValueError, match="physics"):
        trained(scene, cs.Downsampling(4), resume=True, **options)
    seen = []
    resumed, _ = trained(scene, resume=True, callback=lambda n, _: seen.append(n), **options)
    assert seen == [4, 5, 6] and same_weights(resumed, trained(scene, steps=6)[0])


def test_minutes_end_a_run(scene):
    assert trained(scene, steps=10**6, minutes=0.005)[1].stop_reason == "minutes"


def test_another_kind_of_physics_gets_a_warning_also_after_saving(scene, tmp_path):
    cs.save(trained(scene, crop=48)[0], tmp_path / "net.safetensors")
    net = cs.load(tmp_path / "net.safetensors")
    with warnings.catch_warnings(action="error"):
        net(torch.rand(40, 70), HALVED, 0.1)
    for other in cs.Downsampling(4), cs.Masking(torch.rand(48, 48) < 0.25):
        with pytest.warns(UserWarning, match="another kind of physics"):
            net(other.A(torch.rand(48, 48)), other, 0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"physics": cs.CartesianMRI(torch.ones(7))}, "takes no images"),
        ({"physics": lambda: None}, "must have the methods"),
        ({"net": network()}, "must be an UnrolledReconstructor"),
        ({"sigma": (5.0, 1.0)}, "range"),
        ({"measured": True, "sigma": None}, "give sigma"),
        ({"minutes": 0}, "minutes"),
    ],
)
def test_mistakes_are_named(scene, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        trained(scene, **options)
