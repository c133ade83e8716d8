import runpy

import pytest
from helpers import ROOT

import csaol_torch as cs


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_classifier():
    assert example("classifier")(steps=25)[0] > 0.5


@pytest.mark.parametrize(
    "name, options, gain",
    [
        ("own_network", {"steps": 20}, 0.3),
        ("mri", {"size": 64, "out": "a.png"}, 3),
        ("multicoil_mri", {"size": 32, "minutes": 0.005, "out": "a.png"}, 3),
        ("tomography", {"size": 32, "minutes": 0.005, "out": "a.png"}, 3),
        ("deconvolution", {"size": 64, "out": "a.png"}, 6),
        ("own_data", {"size": 64, "minutes": 0.01, "out": "a.safetensors"}, 4),
        ("remove_text", {"size": 64, "steps": 20, "out": "a.png"}, 10),
    ],
)
def test_restorations_improve_the_picture(tmp_path, monkeypatch, name, options, gain):
    monkeypatch.chdir(tmp_path)
    before, after = example(name)(**options)
    assert after > before + gain


def test_onnx(tmp_path):
    cs.save(cs.UnrolledDenoiser(cs.load("operator-v1"), stages=1), tmp_path / "net")
    before, after = example("with_onnx")(tmp_path / "net", 48, tmp_path / "net.onnx")
    assert after > before + 1


def test_deepinv():
    scores = example("with_deepinv")(size=48)
    assert min(scores["prior"], scores["network"]) > scores["measured"] + 10
