"""Dask arrays, Zarr stores and clusters."""

import threading
import time

import dask
import dask.array as da
import ngff_zarr
import numpy as np
import pytest
import tifffile
import torch
import zarr
from distributed import Client, LocalCluster
from helpers import assert_smoother, correlated, truncate

import csaol_torch as cs
from csaol_torch.noise import samples
from csaol_torch.restore.execute import store_work


@pytest.fixture
def wide(scene):
    """(96, 1024) under noise of σ = 20."""
    return cs.add_noise(scene[0, 60:156].repeat(1, 4), 20).numpy()


@pytest.fixture
def store(tmp_path, wide):
    zarr.create_array(tmp_path / "a.zarr", data=wide, chunks=(96, 64), attributes={"lab": "é"})
    return tmp_path / "a.zarr"


def test_a_dask_array_is_lazy_and_has_one_noise_model(wide):
    def refuse(*_, **__):
        pytest.fail("something was computed")

    wide[:, :300] += np.random.default_rng(0).normal(0, 20, (96, 300))
    with dask.config.set(scheduler=refuse):
        lazy = cs.denoise(da.from_array(wide, (50, 130)))
    assert lazy.chunks == da.from_array(wide, (50, 130)).chunks
    assert np.abs(lazy.compute() - cs.denoise(wide).numpy()).max() < 0.2


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "CYX", "PYX"])
def test_chunks_equal_the_whole_under_named_axes(volume, axes):
    noisy = correlated(20.0).sample(volume[0, :6, :24].repeat(1, 1, 12))
    mask = np.ones(noisy.shape, bool)
    mask[0, 3, 5] = False
    lazy = cs.denoise(da.from_array(noisy.numpy(), (2, 12, 100)), axes=axes, mask=mask)
    assert np.abs(lazy.compute() - cs.denoise(noisy, axes=axes, mask=mask).numpy()).max() < 0.2


@pytest.mark.parametrize("model", ["volume-v1", "volume-v2"])
def test_a_volumes_halo_is_far_shorter_than_its_reach_in_theory(volume, model):
    net, sizes = cs.load(model), []
    noisy = cs.add_noise(volume[0, :, :24].repeat(1, 1, 5), 25)
    whole = cs.denoise(noisy, 25, net)
    net.register_forward_pre_hook(lambda _, arguments: sizes.append(arguments[0].shape[-1]))
    assert (cs.denoise(noisy, 25, net, tile=120) - whole).abs().max() < 0.25
    assert sizes[-1] <= 120 + 36


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_keeps_its_axes_scales_and_pyramid(tmp_path, stack, denoised, version):
    stored, scale = stack.reshape(2, 4, 40, 48), {"z": 2.0, "y": 0.5, "x": 0.5}
    image = ngff_zarr.to_ngff_image(
        stored, list("czyx"), scale, axes_units=dict.fromkeys(scale, "micrometer")
    )
    pyramid = ngff_zarr.to_multiscales(image, [2], ngff_zarr.Methods.ITKWASM_BIN_SHRINK)
    ngff_zarr.to_ngff_zarr(str(path := tmp_path / "a.ome.zarr"), pyramid, version=version)
    assert cs.open_image(path).lazy()[1, 2].compute().tolist() == stored[1, 2].tolist()
    old, new = (ngff_zarr.from_ngff_zarr(str(p)).images for p in (path, denoised(path)))
    assert [(i.dims, i.scale, i.axes_units) for i in new] == [
        (i.dims, i.scale, i.axes_units) for i in old
    ]
    assert_smoother(new[0].data, stored)
    means = np.asarray(new[0].data).reshape(2, 2, 2, 20, 2, 24, 2).mean((2, 4, 6))
    assert np.abs(np.asarray(new[1].data) - means).max() <= 0.5


def test_a_hyperstack_becomes_ome_zarr(tmp_path, stack, denoised):
    stored, path = stack.reshape(2, 4, 40, 48).swapaxes(0, 1), tmp_path / "a.tif"
    metadata = {"axes": "ZCYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(path, stored, imagej=True, resolution=(2, 2), metadata=metadata)
    cs.write_image(copy := tmp_path / "copy.zarr", cs.open_image(path))
    assert np.array_equal(cs.read_image(copy), cs.read_image(path))
    (image,) = ngff_zarr.from_ngff_zarr(str(denoised(path, "a.zarr"))).images
    assert list(image.dims) == list("czyx") and image.scale["z"] == 2
    assert np.array_equal(np.asarray(image.data).swapaxes(0, 1), tifffile.imread(denoised(path)))


def test_a_stopped_run_goes_on_unless_a_setting_changed(tmp_path, store, wide, csaol, monkeypatch):
    command = "denoise", store, "--out", (out := tmp_path / "b.zarr"), "--tile", 256
    work = store_work.StoreWork.__call__

    def stopping(self, index, tell):
        if index == 2:
            raise KeyboardInterrupt
        return work(self, index, tell)

    for flags, resumed in (((), True), (("--strength", 2), False)):
        with monkeypatch.context() as patch:
            patch.setattr(store_work.StoreWork, "__call__", stopping)
            csaol(*command, *flags, status=130)
        assert ("2 of them from an earlier run" in csaol(*command).out) == resumed
        assert np.abs(zarr.open(out)[:] - cs.denoise(wide).numpy()).max() < 0.2
    assert zarr.open(out).attrs["lab"] == "é" and len(list(tmp_path.iterdir())) == 2
    assert "originals" in csaol("denoise", store, "--out", store, status=1).err


def test_a_damaged_chunk_leaves_nothing(store, refused, monkeypatch):
    truncate(store / "c" / "0" / "9")
    refused(store, "cannot read")
    monkeypatch.setattr(samples, "parts", lambda *_: [(0, (slice(96), slice(128)))])
    refused(store, "cannot read")


def test_faint_counts_are_streamed_as_floats(tmp_path, scene, csaol):
    np.save(tmp_path / "a.npy", torch.poisson(scene[0] / 400).byte().numpy())
    assert "float32" in csaol("denoise", tmp_path / "a.npy", "--out", tmp_path / "a.zarr").err
    assert cs.read_image(tmp_path / "a.zarr").mean() == pytest.approx(
        scene.mean().item() / 400, rel=0.03
    )


@pytest.mark.slow
def test_a_cluster_finishes_though_a_worker_is_killed(tmp_path, store, wide, csaol):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    out, killed = tmp_path / "b.zarr", []
    with LocalCluster(2, **options) as cluster, Client(cluster) as client:
        done = tmp_path / ".b.zarr.unfinished" / "done"

        def kill():
            while not (out.exists() or any(done.glob("[0-9]*"))):
                time.sleep(0.005)
            busy = max(cluster.scheduler.workers.values(), key=lambda w: len(w.processing))
            killed.append(len(busy.processing))
            cluster.workers[busy.name].process.process._process.kill()

        threading.Thread(target=kill, daemon=True).start()
        csaol("denoise", store, "--out", out, "--tile", 96, "--scheduler", client.scheduler.address)
    assert killed[0] and np.abs(zarr.open(out)[:] - cs.denoise(wide).numpy()).max() < 0.2
