import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from helpers import assert_near

import csaol_torch as cs


@pytest.mark.parametrize("factor", [2, 3])
def test_upscaling_beats_cubic_interpolation_and_keeps_the_light(scene, factor):
    clean = scene[:, 40:112, 90:162]
    small = cs.add_noise(F.avg_pool2d(clean, factor), 4.0, seed=0)
    found = cs.upscale(small, factor, 4.0)
    cubic = F.interpolate(small[None], scale_factor=factor, mode="bicubic")[0]
    assert cs.psnr(found, clean) > cs.psnr(cubic, clean) + 0.3
    assert_near(F.avg_pool2d(found, 24), F.avg_pool2d(clean, 24), 0.01)


def test_tiles_leave_no_seams(scene):
    small = cs.add_noise(scene[:, 40:120, 90:170], 4.0, seed=0)
    net = cs.UnrolledReconstructor("fast", 3)
    assert cs.psnr(cs.upscale(small, 2, 4.0, net, tile=60), cs.upscale(small, 2, 4.0, net)) > 42


def test_the_command_halves_the_pixel_and_leaves_the_slices(csaol, tmp_path, stack):
    source, out = tmp_path / "stack.ome.tif", tmp_path / "large.ome.tif"
    sizes = {"PhysicalSizeX": 0.4, "PhysicalSizeY": 0.4, "PhysicalSizeZ": 1.0}
    tifffile.imwrite(source, stack[:5, :16, :20], metadata={"axes": "ZYX", **sizes})
    csaol("upscale", source, "--out", out, "--model", "grey-fast-v3", "--quiet")
    with tifffile.TiffFile(out) as written:
        pixels = tifffile.xml2dict(written.ome_metadata)["OME"]["Image"]["Pixels"]
        assert written.asarray().shape == (5, 32, 40) and written.asarray().dtype == np.uint16
    assert [pixels[name] for name in sizes] == pytest.approx([0.2, 0.2, 1.0])


@pytest.mark.parametrize("command", ["upscale", "deblur"])
def test_a_reconstructor_is_trained_and_used_from_the_terminal(csaol, tmp_path, folder, command):
    np.save(tmp_path / "kernel.npy", np.ones((3, 3), np.float32))
    physics = ("--factor", 2) if command == "upscale" else ("--kernel", tmp_path / "kernel.npy")
    model, out = tmp_path / "net.safetensors", tmp_path / "out.png"
    small = "--init", "fast", "--iterations", 2, "--steps", 2, "--crop", 32, "--batch-size", 1
    csaol("train-reconstructor", folder, *physics, *small, "--out", model)
    assert cs.load(model).iterations == 2
    printed = csaol(command, folder / "0.png", *physics, "--model", model, "--out", out)
    assert "another kind" not in printed.err
    result, source = cs.read_image(out), cs.read_image(folder / "0.png")
    assert result.shape[-1] == source.shape[-1] * (2 if command == "upscale" else 1)
    assert torch.isclose(result.mean(), source.mean(), rtol=0.01)
    assert "iterations" in csaol("show", model).out
    other = "--factor", 4, "--model", model, "--out", tmp_path / "other.png"
    assert "another kind of physics" in csaol("upscale", folder / "0.png", *other).err


def test_training_needs_one_physics(csaol, tmp_path, folder):
    printed = csaol("train-reconstructor", folder, "--out", tmp_path / "net.safetensors", status=1)
    assert "--kernel" in printed.err and not (tmp_path / "net.safetensors").exists()
