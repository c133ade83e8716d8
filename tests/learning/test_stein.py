import pytest
import torch

import csaol_torch as cs
from csaol_torch.learning.stein import split_risk
from csaol_torch.noise.families.photons import stabilize


@pytest.fixture
def clean(scene):
    levels = torch.tensor([0.02, 0.3, 3, 30, 300, 0]).view(-1, 1, 1)
    return scene[:, 40:168, 60:188] / scene.mean() * levels


@pytest.mark.parametrize("photons", [0.1, 2])
def test_split_counts_measure_the_error(photons):
    noisy = stabilize(torch.poisson(torch.full((1, 1, 400, 400), float(photons))), 1, 0)
    half = stabilize(torch.poisson(torch.full((10**6,), photons / 2)), 1, 0)

    def risk(net):
        return float(split_risk(net, noisy, torch.Generator().manual_seed(0)))

    assert risk(lambda y, sigma: 0 * y + half.mean()) == pytest.approx(0, abs=0.03)
    assert risk(lambda y, sigma: y) == pytest.approx(min(1, half.var().item() / 0.1), rel=0.05)


@pytest.mark.slow
def test_training_records_the_counts_gain_and_passes_over_an_empty_channel(clean):
    learned = cs.learn_denoiser(
        [torch.poisson(clean)], init="grey-v1", noisy=True, steps=0, progress=False
    )
    (level_function,) = cs.NoiseModel.from_dict(learned.model.provenance["noise"]).laws
    assert level_function.photon == pytest.approx(1, rel=0.1)


@pytest.mark.slow
def test_training_on_counts_is_no_worse_than_its_start(clean):
    counts = torch.poisson(clean)
    learned = cs.learn_denoiser([counts], noisy=True, steps=100, progress=False)
    before, after = (
        (cs.denoise_with_report(counts, model=model, axes="CYX").image - clean)[:5].std((1, 2))
        for model in ("grey-v2", learned.model)
    )
    assert (after / before).log().mean() < 0.02 and (after / before).max() < 1.15
