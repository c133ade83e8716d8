"""Targets in other units than their noisy images."""

import pytest
import torch
from helpers import correlated

import csaol_torch as cs
from csaol_torch.data.exposure import fit_line, matched_exposures


def exposed(scene, time):
    """A camera with a gain of 2, an offset of 100 and read noise."""
    return 2 * torch.poisson(scene * time) + 100 + 2 * torch.randn_like(scene)


def matched(noisy, target, **options):
    ((*_, found),) = matched_exposures([("pair", noisy, target)], **options)
    return found


@pytest.mark.parametrize("noise", [cs.NoiseModel.of("gaussian", sigma=100.0), correlated(100.0)])
def test_noise_in_the_target_does_not_attenuate_the_gain(scene, noise):
    noisy, target = noise.sample(scene) / 4 + 7, noise.sample(scene, seed=1)
    assert fit_line(noisy[0], target[0]).gain == pytest.approx(1 / 4, rel=0.06)


def test_each_pair_and_channel_has_its_own_exposure(colour):
    times = [torch.tensor(each).view(3, 1, 1) for each in ([2, 0.5, 8], [0.12, 4, 1])]
    pairs = [("pair", exposed(colour, 0.1), exposed(colour, time)) for time in times]
    wanted = (0.2 * colour).flatten(1)
    for _, _, target in matched_exposures(pairs):
        for found, true in zip(target.flatten(1) - 100, wanted, strict=True):
            assert found.mean() == pytest.approx(float(true.mean()), rel=0.015)
            assert torch.cov(torch.stack([found, true]))[0, 1] == pytest.approx(
                float(true.var()), 0.06
            )


def test_saturated_pixels_of_a_target_are_left_out(scene):
    target = exposed(scene, 2).clamp(max=800)
    found = matched(exposed(scene, 0.1), target)
    assert torch.equal(found.isnan(), target == 800) and found.isnan().float().mean() > 0.2
    assert (found - (0.2 * scene + 100)).square().nanmean().sqrt() < 1.7


def test_a_target_in_the_right_units_is_left_as_it_is(scene):
    flat, steps = torch.full_like(scene, 50), 100.0 * (scene > 128)
    for clean in (
        scene,
        flat,
        steps,
        scene[:, :20, :20],
        scene[:, 100],
        255 * torch.rand_like(scene),
    ):
        assert torch.equal(matched(clean + 20 * torch.randn_like(clean), clean), clean)
    assert torch.equal(matched(cs.add_noise(scene, 40).clamp(0, 255), scene), scene)
    magnitude = cs.NoiseModel.of("rician", sigma=30.0).sample(scene)
    assert torch.equal(matched(magnitude, scene, linear=False), scene)


@pytest.mark.parametrize("time", [0.1, 2.0])
def test_another_scene_is_refused(scene, time):
    for other in (scene.flip(2), scene.mT, 255 - scene, scene.roll(24, 2), scene * 0 + 100):
        with pytest.raises(ValueError, match="differ in their scene"):
            matched(exposed(scene, 0.1), exposed(other, time))


def test_pairs_of_another_scene_are_skipped_unless_they_are_half_of_the_set(scene):
    torch.manual_seed(0)
    active = scene.clone()
    active[:, 100:180, 20:100] += 200
    shown = [scene, 255 - scene, scene, active, scene]  # no gain fits the second
    pairs = [(str(n), exposed(x, 0.1), exposed(scene, 2)) for n, x in enumerate(shown)]
    with pytest.warns(UserWarning, match=r"skipped: 1 and its .* scene.*\(2 of 5 pairs") as caught:
        assert [name for name, *_ in matched_exposures(pairs)] == ["0", "2", "4"]
    assert len(caught) == 1
    with pytest.raises(ValueError, match=r"^1 and its .* scene.*\(2 of 4 pairs"):
        list(matched_exposures(pairs[:4]))


def test_a_pair_without_structure_cannot_be_matched(scene):
    flat = torch.full_like(scene, 0.5)
    empty, full = (
        (name, exposed(x, 0.1), exposed(x, 2)) for name, x in [("a", flat), ("b", scene)]
    )
    with pytest.warns(UserWarning, match="skipped: a and its target"):
        assert [name for name, *_ in matched_exposures([empty, full])] == ["b"]
    with pytest.raises(ValueError, match="share no structure"):
        list(matched_exposures([empty]))


def test_one_bead_is_structure_enough_and_is_no_target_for_a_photograph(scene):
    profile = torch.exp(-((torch.arange(64.0) - 20) ** 2) / 8)
    bead = 2000 * profile.outer(profile) + 5
    assert fit_line(exposed(bead, 0.1), exposed(bead, 2)).gain == pytest.approx(0.05, rel=0.06)
    with pytest.raises(ValueError, match="differ in their scene"):
        matched(exposed(scene[:, 30:94, 80:144], 0.1), exposed(bead[None], 1))
