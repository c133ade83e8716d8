"""Commands as processes of their own, whose output goes into a pipe."""

import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
from helpers import environment, python

import csaol_torch as cs

NAME = "細胞"
WESTERN = {"PYTHONIOENCODING": "cp1252"}  # as Windows gives a pipe


def started(*arguments):
    command = [sys.executable, "-m", "csaol_torch", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(**WESTERN))


@pytest.mark.parametrize("task", ["denoise", pytest.param("deblur", marks=pytest.mark.slow)])
def test_a_name_outside_the_code_page_costs_no_result(tmp_path, stack, task):
    tifffile.imwrite(source := tmp_path / f"{NAME}.tif", stack[0])
    np.save(tmp_path / "psf.npy", kernel := np.ones((3, 3)))
    flags = ["--out", out := tmp_path / NAME / source.name, "--dtype", "float32", "--quiet"]
    flags += ["--kernel", tmp_path / "psf.npy"] * (task == "deblur")
    printed = python("-m", "csaol_torch", task, source, *flags, **WESTERN).stdout
    assert "wrote" in printed and NAME.encode("unicode_escape").decode() in printed
    wanted = cs.denoise(stack[0]) if task == "denoise" else cs.deblur(stack[0], kernel)
    assert (cs.read_image(out)[0] - wanted).abs().max() < 0.1


def test_the_help_needs_no_particular_code_page():
    assert (
        "--spacing" in python("-m", "csaol_torch", "deblur", "-h", PYTHONIOENCODING="ascii").stdout
    )


@pytest.mark.slow
def test_a_streamed_run_that_is_killed_resumes(tmp_path, scene, csaol):
    np.save(source := tmp_path / f"{NAME}.npy", cs.add_noise(scene[0].repeat(4, 4), 9).numpy())
    flags = "--sigma", 9, "--tile", 128, "--quiet"
    with started("denoise", source, "--out", out := tmp_path / "a.zarr", *flags) as process:
        while len([*tmp_path.glob(".a.zarr*/**/c/*/*")]) < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not out.exists()
    assert "from an earlier run" in csaol("denoise", source, "--out", out, *flags).out
    csaol("denoise", source, "--out", whole := tmp_path / "b.zarr", *flags)
    assert np.array_equal(cs.read_image(out), cs.read_image(whole))
