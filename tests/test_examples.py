"""Each example runs, and one that trains ends better than its model began."""

import runpy

import pytest
from helpers import ROOT, same_weights

import csaol_torch as cs


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name, gain", [("mri", 3), ("deconvolution", 6)])
def test_restorations_improve_the_picture(name, gain):
    before, after = example(name)(size=64)
    assert after > before + gain


def test_the_classifier_and_its_analysis_layer_learn():
    (chance, start), (accuracy, op) = (example("classifier")(steps=steps) for steps in (0, 25))
    assert accuracy > max(0.5, chance + 0.15)
    assert not same_weights(op, start)


def test_a_network_of_your_own_learns():
    untrained, trained = example("own_network")(steps=20)
    assert trained > untrained + 2


@pytest.mark.parametrize(
    "name, options, steps, gain",
    [("own_data", {"size": 64, "minutes": None}, 100, 4), ("remove_text", {"size": 128}, 30, 10)],
)
def test_training_beats_the_model_that_it_starts_from(name, options, steps, gain):
    (_, untrained), (damaged, trained) = (example(name)(steps=n, **options) for n in (0, steps))
    assert trained > damaged + gain
    assert trained > untrained + 0.1


@pytest.mark.parametrize(
    "name, linear, options",
    [
        ("multicoil_mri", "zero-filled", {"size": 64, "lr": 0.15}),
        ("tomography", "filtered back-projection", {"size": 32, "lr": 0.05}),
    ],
)
def test_a_trained_reconstructor_beats_an_untrained_one(name, linear, options):
    scores = example(name)(minutes=None, steps=8, batch_size=1, **options)
    assert scores["untrained"] > scores[linear] + 3
    assert scores["trained"] > scores["untrained"] + 0.15


def test_onnx(tmp_path):
    cs.save(cs.UnrolledDenoiser(cs.load("operator-v1"), stages=1), tmp_path / "net")
    before, after = example("with_onnx")(tmp_path / "net", 48, tmp_path / "net.onnx")
    assert after > before + 1


def test_deepinv():
    scores = example("with_deepinv")(size=48)
    assert min(scores["prior"], scores["network"]) > scores["measured"] + 10


def test_the_energy_of_a_ct_reconstruction_falls_and_settles():
    energies, scores = example("convergent_ct")(size=32)
    assert energies[-1] < min(energies[0] / 2, 1.01 * min(energies))
    assert scores[-1] > scores[0] + 3 and abs(scores[-1] - scores[-10]) < 0.05


def test_a_blurs_width_and_a_mask_are_learned():
    width, before, after = example("learned_physics")(size=32, steps=12)
    assert abs(width - 1.6) < 0.2 and after > before + 3
