"""Programs written against the release of format 1 keep working, with the same results."""

import functools
import importlib
import json

import interface
import pytest
from helpers import FORMAT_1, assert_near
from safetensors.torch import load_file

import csaol_torch as cs

RELEASED = json.loads((FORMAT_1 / "interface.json").read_text("utf-8"))


def test_every_name_takes_the_arguments_that_it_took():
    for name, before in RELEASED["names"].items():
        item = functools.reduce(getattr, name.split("."), cs)
        if before is None:
            continue
        now = interface.parameters(item)
        positional = [[p.strip("=") for p in each if p[0] != "*"] for each in (before, now)]
        assert positional[1][: len(positional[0])] == positional[0], name
        assert {p.strip("*=") for p in before} <= {p.strip("*=") for p in now}, name
        required = [{p.strip("*") for p in each if p[-1] != "="} for each in (before, now)]
        assert required[1] - required[0] <= {"args", "kwargs"}, name


def test_every_documented_import_path_gives_its_name():
    for path in RELEASED["paths"]:
        module, name = path.rsplit(".", 1)
        found = getattr(importlib.import_module(f"csaol_torch.{module}"), name)
        assert found is getattr(cs, name, found), path


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_flag_is_there_with_its_default_and_no_new_one_is_required(command):
    before, now = RELEASED["commands"][command], interface.flags(command)
    fitted = {"--noise"} if "denoise" in command else set()  # its default became the blind fit
    assert [name for name in now if name[0] != "-"] == [name for name in before if name[0] != "-"]
    for name, (default, _) in before.items():
        assert now[name][0] == default or name in fitted, name
    assert all(before.get(name, [0, 0])[1] for name, (_, required) in now.items() if required)


def test_the_v1_models_give_what_they_gave():
    found = interface.results()
    for name, wanted in load_file(FORMAT_1 / "shipped.safetensors").items():
        assert_near(found[name], wanted, 1e-4)
