import json

import numpy as np
import pytest
import torch
from helpers import assert_near, correlated

import csaol_torch as cs


@pytest.fixture
def pairs(tmp_path, scene, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (name, clean) in enumerate({"a": scene[:, :160], "b": scene[:, 96:]}.items()):
        cs.write_image(f"clean/{name}.tif", clean, dtype="u1")
        cs.write_image(f"noisy/{name}.png", correlated(12.0).sample(clean, seed=seed).clamp(0, 255))


def test_denoise_says_what_it_found_and_writes_a_report(csaol, pairs, tmp_path):
    printed = csaol("denoise", "noisy", "--out", "out", "--report", "report").out
    assert printed.count("neighbours correlate") == printed.count("model: grey-v3") == 2
    before, after = (cs.read_image(f"report/a.png.{name}.png") for name in ("before", "after"))
    assert after.diff().std() < before.diff().std() and len(list(tmp_path.glob("report/*"))) == 10
    csaol("denoise", "noisy/a.png", "--out", "again.png", "--noise", "report/a.png.json")
    assert_near(cs.read_image("again.png"), cs.read_image("out/a.png"), 0.005)
    assert "holds structure" in csaol("denoise", "noisy", "--out", "out", "--strength", 6).err


def test_one_fit_serves_a_folder_and_real_pairs_are_scored(csaol, pairs):
    assert json.loads(csaol("noise", "noisy", "--json", "--out", "fit.png").out)["spectrum"]
    assert cs.read_image("fit.png").std() > 10
    csaol("noise", "noisy", "--out", "fit.json")
    scoring = "evaluate", "noisy", "--reference", "clean", "--json", "--noise", "fit.json"
    rows = json.loads(csaol(*scoring).out)["images"]
    assert len(rows) == 2 and all(row["psnr"] > row["noisy_psnr"] + 3 for row in rows)
    cs.write_image("noisy/c.png", torch.zeros(9, 9))
    assert "c.png has no files of its name" in csaol(*scoring, status=1).err


@pytest.mark.parametrize("name, warning", [("b.tif", "float32"), ("b.png", "loses much of the")])
def test_less_than_a_photon_is_never_rounded_away_in_silence(csaol, tmp_path, name, warning):
    np.save(
        path := tmp_path / "a.npy", np.random.default_rng(0).poisson(0.3, (99, 99)).astype("u1")
    )
    assert warning in csaol("denoise", path, "--out", tmp_path / name).err
    assert name == "b.png" or cs.read_image(tmp_path / name).mean() == pytest.approx(0.3, rel=0.06)
