import runpy

import pytest
from helpers import ROOT


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_classifier():
    assert example("classifier")(steps=25)[0] > 0.5


@pytest.mark.parametrize(
    "name, options, gain",
    [
        ("own_network", {"steps": 20}, 0.3),
        ("mri", {"size": 64, "out": "a.png"}, 3),
        ("remove_text", {"size": 64, "steps": 20, "out": "a.png"}, 10),
    ],
)
def test_restorations_improve_the_picture(tmp_path, monkeypatch, name, options, gain):
    monkeypatch.chdir(tmp_path)
    before, after = example(name)(**options)
    assert after > before + gain


def test_deepinv():
    scores = example("with_deepinv")(size=48)
    assert min(scores["prior"], scores["network"]) > scores["measured"] + 10
