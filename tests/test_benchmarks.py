"""The baselines on problems with a known answer, and the long scripts at a tiny size."""

import importlib
import re

import baselines
import gpu_report
import peers
import plain
import pytest
import torch
from helpers import ROOT, assert_near, network, operator
from inverse import blurred
from reproduce_paper import reproduce
from torch.nn.functional import normalize

import csaol_torch as cs
from csaol_torch.kernels import reference


def test_analysis_ksvd_recovers_an_operator():
    truth = operator((6,), 9)
    samples = cs.cosparse_signals(truth, 1500, cosparsity=4, noise=0)
    start = truth.matrix().detach() + 0.15 * torch.randn(9, 6)
    found = baselines.analysis_ksvd(samples, start, dimension=2, iterations=40)
    assert cs.recovery_error(found, truth) < 0.1 * cs.recovery_error(start, truth)


def test_caol_recovers_a_tight_frame():
    frame = baselines.caol(torch.zeros(1, 6), torch.randn(9, 6), step=1, iterations=0)
    assert_near(frame.T @ frame, 1.5 * torch.eye(6), 1e-3)
    samples = cs.cosparse_signals(
        cs.AnalysisOperator.from_factors([frame]), 1500, cosparsity=5, noise=0
    )
    start = normalize(frame + 0.15 * torch.randn(9, 6))
    assert cs.recovery_error(baselines.caol(samples, start, step=1, iterations=200), frame) < 1e-3


def test_tv_deblurring_recovers_a_piecewise_constant_picture():
    clean = torch.kron(255 * torch.rand(1, 3, 3), torch.ones(16, 16))
    wanted, image, kernel = next(blurred([clean], [torch.ones(5, 5).triu() / 15], 0.5))
    assert cs.psnr(peers.deblur_tv(image, kernel, 0.1), wanted) > 45


@pytest.mark.parametrize("channels", [1, 3])
def test_the_plain_stages_do_the_kernels_work(monkeypatch, channels):
    net = cs.AdaptiveDenoiser.from_white(network(channels=channels), coarse=1)
    wanted = net(x := torch.randn(2, channels, 13, 18), 1.0) - x
    for forward in plain.gated_steps().values():
        monkeypatch.setattr(reference, "step_forward", forward)
        with cs.use_backend("reference"):
            assert_near(net(x, 1.0) - x, wanted, 1e-4)


def test_the_quick_paper_makes_everything_and_resumes(tmp_path, photograph, monkeypatch):
    for index in range(21):
        cs.write_image(
            tmp_path / "Train400" / f"{index:02}.png", photograph[:, 4 * index :][:, :32, :48]
        )
    for name in ("08", "09", "11", "12"):
        cs.write_image(tmp_path / "Set12" / f"{name}.png", photograph[..., 96:])
    out = reproduce(tmp_path, tmp_path, quick=True)
    tables = [(out / f"table-{n}.md").read_text(encoding="utf-8") for n in (1, 2, 3)]
    assert [len(table.splitlines()) for table in tables] == [4, 5, 15]
    assert len(list(out.glob("figure-?.png"))) == 4 and (out / "gap.png").exists()
    monkeypatch.setattr(cs, "fit", lambda *_, **__: pytest.fail("finished work was done again"))
    reproduce(tmp_path, tmp_path, True, ["table-2"])
    assert (out / "table-2.md").read_text(encoding="utf-8") == tables[1]


def test_the_gpu_reports_measurements_run_on_a_cpu(monkeypatch):
    monkeypatch.setattr(gpu_report, "seconds", lambda function, _: gpu_report.timed(function)[1])
    rows = gpu_report.measurements("cpu", 24, 10).splitlines()
    errors = [float(row.split("|")[3]) for row in rows if "its error" in row]
    assert len(errors) == 5 and max(errors) < 1e-4


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("training/*.py")]),
    ids=lambda p: p.stem,
)
def test_every_script_finds_what_it_imports(path):
    if optional := {"coding": "spams", "napari_panel": "napari"}.get(path.stem):
        pytest.importorskip(optional)
    assert importlib.import_module(path.stem).__doc__


def test_the_shipped_models_recipe_names_files_that_exist():
    recipe = (ROOT / "training" / "train_shipped.sh").read_text("utf-8")
    paths = re.findall(r"[\w/-]+\.(?:py|yaml)\b", recipe.replace("$run.yaml", ""))
    assert paths and not [path for path in paths if not (ROOT / path).is_file()]
