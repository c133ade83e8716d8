"""Programs written against the releases of formats 1 and 2 keep working, with the same results."""

import functools
import importlib
import json
import shutil

import format_2
import interface
import pytest
from helpers import FORMAT_1, assert_near
from safetensors.torch import load_file

import csaol_torch as cs

FORMAT_2 = FORMAT_1.with_name("format-2")


@pytest.fixture(params=[FORMAT_1, FORMAT_2], ids=["format-1", "format-2"])
def released(request):
    return json.loads((request.param / "interface.json").read_text("utf-8"))


def test_every_name_takes_the_arguments_that_it_took(released):
    for name, before in released["names"].items():
        item = functools.reduce(getattr, name.split("."), cs)
        if before is None:
            continue
        now = interface.parameters(item)
        positional = [[p.strip("=") for p in each if p[0] != "*"] for each in (before, now)]
        assert positional[1][: len(positional[0])] == positional[0], name
        assert {p.strip("*=") for p in before} <= {p.strip("*=") for p in now}, name
        required = [{p.strip("*") for p in each if p[-1] != "="} for each in (before, now)]
        assert required[1] - required[0] <= {"args", "kwargs"}, name


@pytest.mark.parametrize(
    "path",
    ["core.cost.sparsity", "core.cosines.CELLS", "models.protocol.Traits", "nn.network.Network",
     "nn.tuning.TunedNetwork", "noise.family.Family", "plots.panels"],
)  # fmt: skip
def test_every_import_path_that_the_manual_shows_gives_its_name(path):
    module, name = path.rsplit(".", 1)
    assert hasattr(importlib.import_module(f"csaol_torch.{module}"), name)


def test_every_flag_is_there_with_its_default_and_no_new_one_is_required(released):
    for command, before in released["commands"].items():
        check_flags(command, before, interface.flags(command))


def check_flags(command, before, now):
    fitted = {"--noise"} if "denoise" in command else set()  # its default became the blind fit
    assert [name for name in now if name[0] != "-"] == [name for name in before if name[0] != "-"]
    for name, (default, _) in before.items():
        assert now[name][0] == default or name in fitted, name
    assert all(before.get(name, [0, 0])[1] for name, (_, required) in now.items() if required)


def test_the_v1_models_give_what_they_gave():
    found = interface.results()
    for name, wanted in load_file(FORMAT_1 / "shipped.safetensors").items():
        assert_near(found[name], wanted, 1e-4)


@pytest.mark.parametrize(
    "results",
    [format_2.network_results, format_2.noise_results, lambda _: format_2.shipped_results()],
    ids=["model files", "noise files", "shipped models"],
)
def test_format_2_gives_what_it_gave(results):
    recorded = load_file(FORMAT_2 / "results.safetensors")
    for name, found in results(FORMAT_2).items():
        if name == "complex":  # its record depends on the phase, so only the error must hold
            clean = format_2.colour()[:2].movedim(0, -1)
            assert (found - clean).norm() < 1.01 * (recorded[name] - clean).norm()
            continue
        # Format 2's release inverted a curve with a bias, which its record holds.
        assert (found - recorded[name]).abs().max() < (1 if name == "curve" else 0.02), name


def test_a_checkpoint_of_format_2_resumes(tmp_path):
    path, steps = shutil.copy(FORMAT_2 / "denoiser.checkpoint", tmp_path), []
    result = cs.train_denoiser(
        format_2.new_network("adaptive"), format_2.colour()[1], checkpoint=path, resume=True,
        callback=lambda step, _: steps.append(step), **format_2.TRAINING,
    )  # fmt: skip
    assert steps == [4, 5]
    assert_near(result.losses, load_file(FORMAT_2 / "results.safetensors")["losses"], 1e-3)
