"""A wrong field in a noise file is named."""

import json
import math
from dataclasses import dataclass

import pytest
import torch

import csaol_torch as cs
from csaol_torch.noise import family
from csaol_torch.noise.families.gaussian import Gaussian

WRONG = ["1", None, True, math.nan, math.inf, 10**400, {"a": 1}, [[1], [1, 2]], [None], [], -1.5]
# Each field, and those of the values above that it may have.
FIELDS = {
    "version": [],
    "spatial_dims": [],
    "laws": [],
    "laws 0": [],
    "laws 0 family": [],
    "laws 0 gain": [],
    "laws 0 variance": [-1.5],
    "laws 1 values": [],
    "laws 1 sigmas 1": [],
    "limits": [],
    "limits 0": [],
    "limits 0 1": [None],
    "doubts": [[]],
    "doubts 0": ["1"],
    "margins": [[]],
    "margins 0": [],
    "spectrum": [None],
    "spectrum 0 3": [],
    "spectrum 0 3 3": [],
    "mixing": [None],
    "mixing 1 0": [-1.5],
    "sigma_map": [None],
    "sigma_map 1 1": [],
}


def whole():
    photons = cs.NoiseModel.of("poisson-gaussian", gain=2.0, variance=3.0)
    curve = cs.NoiseModel.of("curve", values=(0, 9), sigmas=(1, 2))
    arrays = {
        "spectrum": torch.ones(2, 7, 7),
        "mixing": torch.eye(2),
        "sigma_map": torch.ones(3, 3),
    }
    others = {"limits": ((0, 255),), "doubts": ("a",), "margins": (1.1, 1.0)}
    return cs.NoiseModel(photons.laws + curve.laws, **arrays, **others).to_dict()


@pytest.mark.parametrize("field", FIELDS)
def test_a_wrong_or_missing_field_is_named_with_its_file(tmp_path, field):
    *parents, last = keys = [int(key) if key.isdigit() else key for key in field.split()]
    for wrong in [*WRONG, ...][: None if isinstance(last, str) else -1]:
        entries = place = json.loads(json.dumps(whole()))
        for key in parents:
            place = place[key]
        place[last] = wrong
        if wrong is ...:
            del place[last]
        (path := tmp_path / "fit.json").write_text(json.dumps(entries))
        if wrong in FIELDS[field]:
            assert str(cs.NoiseModel.load(path))
        else:
            with pytest.raises(ValueError, match=f"fit.json is not a noise model.*{keys[0]}"):
                cs.NoiseModel.load(path)


def test_a_family_of_ones_own_is_checked_by_its_annotations(monkeypatch):
    monkeypatch.setattr(family, "_FAMILIES", dict(family.families()))

    @dataclass(frozen=True)
    class Labelled(Gaussian):
        name = "labelled"
        label: str | None = None
        steps: tuple[int, ...] = ()
        extra: dict | None = None

    entries = cs.NoiseModel((law := Labelled(2.0, "a", (1, 2), {"b": 1}),)).to_dict()
    assert cs.NoiseModel.from_dict(json.loads(json.dumps(entries))).laws == (law,)
    entries["laws"][0]["steps"] = [1, "2"]
    with pytest.raises(ValueError, match=r"laws\[0\]\.steps\[1\] must be a whole number"):
        cs.NoiseModel.from_dict(entries)
