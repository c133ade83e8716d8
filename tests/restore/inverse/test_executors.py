"""The solvers give one result in memory, on Dask, streamed and on a cluster."""

import json

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
import zarr
from blurs import blurred, gain, gaussian
from distributed import Client, LocalCluster
from helpers import assert_near

import csaol_torch as cs

PSF = gaussian(1.2, 1.2, size=7)


def errors_apart(found, wanted, clean):
    """The difference of two results, in units of their own error."""
    return 10 ** (-gain(found, clean, wanted) / 20)


@pytest.fixture(scope="module")
def clean(scene):
    return 4 * scene[0, 40:104, 32:224] + 100


@pytest.fixture(params=["deblur", "inpaint", "upscale"])
def job(request, clean, tmp_path):
    """The command's name and flags, the function's options, and the input."""
    if request.param == "deblur":
        np.save(tmp_path / "psf.npy", PSF)
        given = torch.poisson(blurred(clean, PSF))
        return "deblur", ["--kernel", tmp_path / "psf.npy"], {"kernel": PSF}, given.numpy()
    if request.param == "inpaint":
        return (
            "inpaint",
            [],
            {},
            torch.where(torch.rand(clean.shape) < 0.6, clean, torch.nan).numpy(),
        )
    return "upscale", [], {}, cs.add_noise(cs.Downsampling(2).A(clean), 10.0).numpy()


@pytest.mark.slow
def test_dask_and_streaming_agree_with_memory(job, clean, tmp_path, csaol):
    name, flags, options, given = job
    wanted = getattr(cs, name)(given, model="fast", **options)
    lazy = getattr(cs, name)(da.from_array(given, (64, 64)), model="fast", **options)
    assert isinstance(lazy, da.Array)
    assert errors_apart(lazy.compute(), wanted, clean) < 0.1

    zarr.create_array(source := tmp_path / "a.zarr", data=given, chunks=(32, 32))
    flags = *flags, "--model", "fast", "--tile", 64, "--report", tmp_path / "report"
    csaol(name, source, "--out", tmp_path / "b.zarr", *flags)
    assert errors_apart(cs.read_image(tmp_path / "b.zarr")[0], wanted, clean) < 0.1
    (facts,) = (tmp_path / "report").rglob("*.json")
    assert json.loads(facts.read_text())


@pytest.mark.slow
def test_a_cluster_deblurs_with_a_mask(clean, tmp_path, csaol):
    given, known = cs.add_noise(blurred(clean, PSF), 10.0), torch.rand(clean.shape) > 0.05
    given[~known] = 3000
    for name, values in {"a": given, "psf": PSF, "mask": ~known}.items():
        np.save(tmp_path / f"{name}.npy", values)
    flags = "--kernel", tmp_path / "psf.npy", "--mask", tmp_path / "mask.npy", "--model", "fast"
    options = {
        "processes": False,
        "dashboard_address": None,
        "protocol": "tcp",
        "host": "127.0.0.1",
    }
    with LocalCluster(1, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        where = "--out", tmp_path / "b.zarr", "--scheduler", client.scheduler.address
        csaol("deblur", tmp_path / "a.npy", *flags, "--tile", 96, *where)
    found, wanted = (
        cs.read_image(tmp_path / "b.zarr")[0],
        cs.deblur(given, PSF, None, "fast", mask=known),
    )
    assert errors_apart(found[known], wanted[known], clean[known]) < 0.1
    assert (found[~known] == 3000).all()


@pytest.mark.parametrize("out", ["b.ome.tif", "b.zarr"])
def test_peaks_that_outgrow_the_type_are_kept(tmp_path, csaol, out):
    points = torch.full((48, 64), 60.0)
    points[12::24, 12::20] = 1500
    given = torch.poisson(blurred(points, PSF)).clamp(max=255).numpy().astype("u1")
    cs.write_image(tmp_path / "a.tif", given)
    np.save(tmp_path / "psf.npy", PSF)
    csaol("deblur", tmp_path / "a.tif", "--kernel", tmp_path / "psf.npy", "--out", tmp_path / out)
    found = cs.open_image(tmp_path / out).read()
    assert found.max() > 300 and found.sum() == pytest.approx(given.sum(), rel=0.005)


def test_axes_may_lie_in_any_order_and_an_image_comes_back_as_one(volume, tmp_path):
    kernel = gaussian(1.5, 0.7, 1.1, size=5)
    given = cs.add_noise(blurred(volume[0, :8, :24, :32], kernel), 5.0)
    wanted = cs.deblur(given, kernel, 5.0, "fast", axes="ZYX")
    tifffile.imwrite(tmp_path / "a.ome.tif", given.numpy(), metadata={"axes": "ZYX"})
    image = cs.deblur(cs.open_image(tmp_path / "a.ome.tif"), kernel, 5.0, "fast")
    assert image.axes == "ZYX"
    assert_near(image.read(), wanted, 1e-4)
    turned = cs.deblur(given.permute(1, 2, 0), kernel.transpose(1, 2, 0), 5.0, "fast", axes="YXZ")
    assert_near(turned.permute(2, 0, 1), wanted, 1e-4)


def test_a_dark_frame_and_a_flat_are_applied_before_the_blur_is_undone(clean):
    clean = clean[:, :64]
    dark, flat = 100 + 40 * torch.rand(clean.shape), 1 + 0.05 * torch.randn(clean.shape)
    smooth, noise = blurred(clean, PSF), 5 * torch.randn(clean.shape)
    found = cs.deblur(smooth * flat + dark + noise, PSF, dark=dark, flat=flat)
    assert gain(found - (found - clean).mean(), cs.deblur(smooth + noise, PSF), clean) > -0.5
