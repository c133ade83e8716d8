import pytest
import torch
from helpers import correlated

import csaol_torch as cs
from csaol_torch.noise.choice import choose_noise
from csaol_torch.noise.recorded import RecordedNoise


def test_what_is_stated_comes_first_then_what_is_recorded_then_the_fit(scene):
    truth = correlated(12.0)
    noisy = truth.sample(scene)
    recorded = RecordedNoise.measured(truth, [noisy])
    assert choose_noise([noisy], sigma=3.0, recorded=recorded).sigmas == [3]
    assert choose_noise([noisy], (2.0, 1.0), recorded=recorded).laws[0].photon == 2
    assert choose_noise([noisy], recorded=recorded).laws == truth.laws
    assert choose_noise([noisy], takes_spectrum=False).white
    fitted = choose_noise([noisy], "auto", recorded=recorded, takes_spectrum=False)
    assert not fitted.white and fitted.laws == cs.fit_noise(noisy).laws != truth.laws
    assert choose_noise([noisy], screened=True).laws == fitted.laws


def test_channels_that_are_no_colours_and_frames_are_fitted_apart(scene):
    clean = scene[:, :64, :64].expand(3, 4, 64, 64)
    noisy = clean + torch.tensor([5, 20, torch.nan]).view(3, 1, 1, 1) * torch.randn_like(clean)
    noise = choose_noise([noisy], "gaussian", colour=False, frames=True)
    assert noise.spatial_dims == 3 and noise.laws[2].noiseless
    assert noise.sigmas == pytest.approx([5, 20, 0], rel=0.15)
