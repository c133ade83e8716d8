import json
import os

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from helpers import ROOT, assert_near, python
from PIL import Image
from scipy.ndimage import convolve
from synthetic import mixtures, share_found

import csaol_torch as cs
from csaol_torch.cli.arguments import parse

SMALL = "--patch-shape", 3, 3, "--quiet"


def test_importing_and_help_load_neither_torch_nor_numba():
    lines = python("-X", "importtime", "-m", "csaol_torch", "train", "--help").stderr.splitlines()
    loaded = {line.split("|")[-1].strip() for line in lines}
    assert "csaol_torch.cli" in loaded and not loaded & {"torch", "numba"}


def test_demo(csaol, tmp_path):
    assert "Learned 64 filters" in csaol("demo", "--out", tmp_path).out
    assert all(
        cs.read_image(tmp_path / f"{n}.png").std() > 10 for n in ("filters", "cost", "denoised")
    )


def test_train_show_and_evaluate(csaol, folder, tmp_path):
    model = tmp_path / "new" / "op.safetensors"
    assert "converged" in csaol("train", folder, "--out", model, *SMALL).out
    shown = csaol("show", model, "--out", tmp_path / "f.png", "--images", folder).out
    assert "coherence" in shown and "co-sparsity" in shown and (tmp_path / "f.png").exists()
    scores = json.loads(csaol("evaluate", folder, "--sigma", 20, "--model", model, "--json").out)
    assert len(scores["images"]) == 3 and scores["psnr"] > scores["noisy_psnr"] + 4


def test_show_gives_no_condition_number_for_dense_stages(csaol):
    dense, separable = (csaol("show", name).out for name in ("grey-large-v2", "grey-v1"))
    assert "coherence" in dense and "condition" not in dense and "condition number" in separable


@pytest.mark.parametrize(
    "config",
    sorted([*ROOT.glob("configs/*"), *ROOT.glob("training/configs/*")]),
    ids=lambda path: path.stem,
)
def test_configs_load_and_flags_win(config):
    command = "train" if config.stem in ("default", "paper") else "train-denoiser"
    command = "train-prior" if config.stem.startswith("ridge") else command
    options = parse([command, "a", "--batch-size", "3", "--out", "b", "--config", str(config)])[1]
    assert options.batch_size == 3 and (options.get("filters") or options.init)


def test_the_papers_settings_reach_the_fit(csaol, folder, tmp_path):
    csaol(
        "train",
        folder,
        "--out",
        tmp_path / "op",
        "--config",
        ROOT / "configs" / "paper.yaml",
        "--max-steps",
        9,
    )
    assert {"kappa": 6500, "nu": 500, "steps": 9}.items() <= cs.load(
        tmp_path / "op"
    ).provenance.items()


@pytest.mark.parametrize("name", ["007", "1e3", "null", "a: b", "[x]", "año #1"])
def test_names_stay_as_typed(csaol, folder, tmp_path, monkeypatch, name):
    if ":" in name and os.name == "nt":
        pytest.skip("Windows has no such names")
    monkeypatch.chdir(tmp_path)
    cs.save(cs.load("operator-v1"), f"{name}0")
    folder.rename(name)
    csaol("denoise", name, "--out", f"0{name}", "--model", f"{name}0", "--sigma", 0)
    assert len(list((tmp_path / f"0{name}").iterdir())) == 3
    assert "coherence" in csaol("show", f"{name}0").out


def test_a_real_folder_with_one_bad_file(csaol, tmp_path, photograph, colour):
    source, out = tmp_path / "mes données", tmp_path / "out"
    cs.write_image(source / "día 1" / "A.TIF", cs.add_noise(photograph, 9) * 100 + 9000, dtype="u2")
    Image.fromarray(colour.byte().permute(1, 2, 0).numpy()).convert("RGBA").save(source / "b.png")
    (source / "a broken.png").write_bytes((source / "b.png").read_bytes()[:999])
    (source / "notes.txt").write_text("stray")
    printed = csaol("denoise", source, "--out", out, "--quiet", status=1)
    assert (
        printed.err.count("error") == 1
        and "a broken.png" in printed.err
        and "2 of 3" in printed.out
    )
    assert sorted(path.name for path in out.rglob("*.*")) == ["A.TIF", "b.png"]
    result = tifffile.imread(out / "día 1" / "A.TIF")
    assert result.dtype == np.uint16 and cs.psnr((result - 9000.0) / 100, photograph[0]) > 33
    assert cs.image_info(out / "b.png").has_alpha
    assert "a broken.png" in csaol("train", source, "--out", out / "op", *SMALL, status=1).err
    assert cs.load(out / "op").patch_shape == (3, 3)


def test_inpaint_and_deblur(csaol, tmp_path, photograph, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean, holes, kernel = photograph[0, :50, :60], torch.rand(50, 60) < 0.3, 40 * torch.eye(5)
    blurred = convolve(clean, kernel / kernel.sum())
    for name, image in (
        ("holed", clean * ~holes),
        ("mask", 255 * holes),
        ("blurred", blurred),
        ("k", kernel),
    ):
        cs.write_image(f"{name}.png", image)
    csaol("inpaint", "holed.png", "--mask", "mask.png", "--out", "a.png")
    csaol("deblur", "blurred.png", "--kernel", "k.png", "--out", "b.png")
    assert cs.psnr(cs.read_image("a.png")[0], clean) > 33
    assert cs.psnr(cs.read_image("b.png")[0], clean) > cs.psnr(blurred, clean) + 3


def test_volumes_from_training_to_denoising(csaol, tmp_path, photograph):
    clean = torch.stack([photograph[0, n : n + 22, 40:64] for n in range(20)])
    noisy, affine = cs.add_noise(clean, 20), np.diag([1.0, 2, 3, 1])
    nibabel.save(nibabel.Nifti1Image(noisy.numpy(), affine), path := tmp_path / "v.nii.gz")
    op, net, tuned = (tmp_path / name for name in ("op", "net", "tuned"))
    csaol("train", path, "--out", op, "--patch-shape", 3, 3, 3, "--max-steps", 300)
    brief = "train-denoiser", path, "--noisy", "--steps", 15, "--crop", 12, "--out"
    csaol(*brief, net, "--init", op, "--stages", 2)
    csaol(*brief, tuned, "--init", net)
    csaol("denoise", path, "--out", tmp_path / "out.nii", "--model", tuned)
    result = nibabel.load(tmp_path / "out.nii")
    assert np.array_equal(result.affine, affine) and cs.load(tuned).spatial_dims == 3
    assert cs.psnr(result.get_fdata(), clean) > cs.psnr(noisy, clean) + 3


def test_poisson_gaussian_flags(csaol, tmp_path, photograph):
    cs.write_image(path := tmp_path / "a.tif", noisy := cs.add_poisson_noise(photograph, 8))
    for flags, noise in (
        (("--gain", 8), (8, 0)),
        (("--noise", "poisson-gaussian"), "poisson-gaussian"),
    ):
        csaol("denoise", path, "--out", tmp_path / "b.tif", *flags)
        assert_near(cs.read_image(tmp_path / "b.tif"), cs.denoise(noisy, noise=noise))


def test_dictionaries_from_samples_and_from_images(csaol, folder, tmp_path):
    (truth, samples), out = mixtures(9, 9, 1.5, 20_000, 0, noise=0.01), tmp_path / "atoms.npy"
    np.save(tmp_path / "samples.npy", samples)
    csaol("dictionary", tmp_path / "samples.npy", "--atoms", 9, "--out", out)
    assert share_found(np.load(out), truth) == 1 and (tmp_path / "atoms.png").exists()
    csaol("dictionary", folder, "--atoms", 20, "--out", out, "--steps", 5, "--patches", 999)
    assert np.load(out).shape == (20, 64)


@pytest.mark.parametrize(
    "command, cause",
    [
        ("train missing", "missing: No such file"),
        ("train empty", "has no images"),
        ("train flat.png", "only flat patches"),
        ("train nan.npy", "NaN"),
        ("train images --filters 5 5", "fewer filters than taps"),
        ("train images --config typo.yaml", "kapa"),
        ("train images --config blank.yaml", "batch_size has no value"),
        ("train images --device cuda:9", "cuda:9 was asked for"),
        ("train-denoiser images --init grey-v1 --stages 2", "--init fixes stages"),
        ("denoise flat.png --sigma -3", "not negative"),
        ("denoise flat.png --model typo.yaml", "not a model file"),
        ("denoise flat.png --model rgb-v1", "3 channels"),
        ("inpaint images/0.png --mask flat.png", "mask has shape"),
        ("deblur images/0.png --kernel flat.png", "sums to zero"),
        ("denoize flat.png", "denoize"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(csaol, folder, monkeypatch, command, cause):
    monkeypatch.chdir(here := folder.parent)
    (here / "empty").mkdir()
    (here / "typo.yaml").write_text("kapa: 3\n")
    (here / "blank.yaml").write_text("seed: 1\nbatch_size:\n")
    cs.write_image("flat.png", torch.zeros(9, 9))
    np.save("nan.npy", np.full((9, 9), np.nan))
    before, status = set(here.rglob("*")), 2 if "--config" in command or cause == "denoize" else 1
    (line,) = csaol(*command.split(), "--out", "out.png", "--quiet", status=status).err.splitlines()
    assert cause in line and set(here.rglob("*")) == before
