import hashlib
import json

import pytest
import torch
from helpers import FORMAT_1, ROOT, assert_near, network, operator, same_weights
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import csaol_torch as cs
from csaol_torch.models.files import shipped_models

SHIPPED = {
    "ridge-v1": "7c82bd2a57e0959c",
    "grey-v3": "4921b7ef70381942",
    "grey-fast-v4": "4f872c87614fbbcb",
    "rgb-v4": "959d9220dfbe2599",
    "rgb-fast-v5": "b876c7b8295eb807",
    "volume-fast-v4": "9cd932fa51451354",
    "grey-large-v3": "2bd45e25fe7bbc22",
    "rgb-fast-v4": "79528e4b1f12e331",
    "volume-fast-v3": "4d925ff9f6cb2905",
    "rgb-v3": "3615dd095d5aa739",
    "rgb-large-v3": "96d8bcba54b8851a",
    "grey-fast-v3": "f18c67cf93666541",
    "rgb-fast-v3": "89e89d52cf942351",
    "grey-large-v2": "22c2d78bb8dabdf9",
    "grey-v2": "e47f5685b8e05d75",
    "rgb-v2": "3861a71f7b3a7a66",
    "volume-v2": "f48a8692a9951d53",
    "grey-v1": "b02d76db0c2603e5",
    "operator-v1": "6b6033a0d90f4cdf",
    "rgb-v1": "c938498bb96f46ff",
    "volume-v1": "056a649d317306d2",
}


@pytest.mark.parametrize(
    "make", [lambda: operator((2, 3), 7, torch.float64), lambda: network(channels=3, dilations=[2])]
)
def test_a_saved_model_comes_back_whole(tmp_path, make):
    cs.save(model := make(), tmp_path / "a", training={"note": "é"})
    state, loaded = torch.get_rng_state(), cs.load(tmp_path / "a")
    assert same_weights(model, loaded) and repr(model) == repr(loaded)
    assert loaded.provenance == {"note": "é"} and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["separable", "dense", "grey", "colour", "volume"])
def test_files_of_format_1_give_what_they_gave(name):
    recorded, model = (
        load_file(FORMAT_1 / "results.safetensors"),
        cs.load(FORMAT_1 / f"{name}.safetensors"),
    )
    level = [0.3] * isinstance(model, cs.UnrolledDenoiser)
    assert_near(model(recorded[f"{name}.input"], *level), recorded[f"{name}.output"])


def test_checkpoints_of_format_1_resume():
    recorded = load_file(FORMAT_1 / "results.safetensors")
    options = {"resume": True, "progress": False, "checkpoint_seconds": 1e9}
    stream = cs.PatchStream(recorded["image"], (3, 3), batch_size=20)
    result = cs.fit(
        operator(), stream, max_steps=703, checkpoint=FORMAT_1 / "fit.checkpoint", **options
    )
    assert_near(result.costs, recorded["costs"], 1e-4)
    options |= {"checkpoint": FORMAT_1 / "denoiser.checkpoint", "steps": 5, "crop": 8, "sigma": 0.5}
    result = cs.train_denoiser(network(stages=1), recorded["image"], **options)
    assert_near(result.losses, recorded["losses"], 1e-3)


def test_shipped_weights_never_change():
    files = {
        name: ROOT / "csaol_torch" / "models" / "pretrained" / f"{name}.safetensors"
        for name in shipped_models()
    }
    assert {n: hashlib.sha256(f.read_bytes()).hexdigest()[:16] for n, f in files.items()} == SHIPPED


def test_damaged_foreign_and_newer_files_are_refused_by_name(tmp_path):
    cs.save(operator(), path := tmp_path / "a")
    whole, tensors = path.read_bytes(), {k: v.clone() for k, v in load_file(path).items()}
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    for spoil, cause in (
        (lambda: path.write_bytes(whole[:-9]), "damaged"),
        (lambda: path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])), "checksum"),
        (lambda: save_file(tensors, path, metadata | {"training": '{"steps": 9}'}), "checksum"),
        (lambda: torch.save(tensors, path), "not a model file"),
        (lambda: save_file(tensors, path), "not a csaol_torch model"),
        (
            lambda: save_file(tensors, path, metadata | {"format_version": "3"}),
            "version 3.*upgrade",
        ),
        (lambda: save_file(tensors, path, metadata | {"architecture": "Next"}), "Next.*upgrade"),
    ):
        spoil()
        with pytest.raises(ValueError, match=cause):
            cs.load(path)
    with pytest.raises(FileNotFoundError, match="grey-v1"):
        cs.load("gray-v1")


def test_a_header_that_claims_huge_filters_is_refused_before_anything_is_built(
    tmp_path, monkeypatch
):
    with safe_open(FORMAT_1 / "separable.safetensors", "pt") as file:
        huge = json.dumps({"patch_shape": [8000, 8000], "filters": [8000, 8000]})
        metadata = file.metadata() | {"arguments": huge}
    save_file(load_file(FORMAT_1 / "separable.safetensors"), tmp_path / "a", metadata)
    devices = []
    monkeypatch.setattr(
        cs.AnalysisOperator,
        "reset_parameters",
        lambda op: devices.append(op.weights[0].device.type),
    )
    with pytest.raises(ValueError, match=r"not \(8000, 8000\)"):
        cs.load(tmp_path / "a")
    assert "cpu" not in devices


def test_provenance_stays_true_when_the_weights_change(tmp_path):
    op = cs.load("operator-v1")
    shipped, path = op.provenance, tmp_path / "a"
    assert op.double().float().provenance == shipped
    with torch.no_grad():
        op.weights[0][0, 0] += 0.1
    cs.save(op, path)
    assert cs.load(path).provenance == {"changed_after": shipped}
    cs.fit(op, [torch.randn(9, 7, 7)], max_steps=2, progress=False)
    cs.save(op, path)
    assert cs.load(path).provenance["steps"] == 2 != shipped["steps"]
