"""A streamed run loses no work, and never takes another's for its own."""

import pickle

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from distributed import Client, LocalCluster
from helpers import assert_near
from stand_ins import Blur

import csaol_torch as cs
from csaol_torch.noise import samples
from csaol_torch.restore.execute import blocks, streaming


@pytest.fixture
def values():
    return np.random.default_rng(0).normal(100, 10, (32, 128)).astype(np.float32)


def stream(image, path, sigma=10, **options):
    return cs.denoise_to_zarr(image, path, sigma, Blur(), tile=32, **options)


def stop_at_half(done, total):
    if 2 * done >= total:
        raise InterruptedError


def assert_denoised(path, values, sigma=10):
    assert_near(cs.open_image(path).read(), cs.denoise(values, sigma, Blur()))


@pytest.mark.filterwarnings("ignore:.*does not carry over")
@pytest.mark.parametrize("change", ["nothing", "series", "values", "sigma"])
def test_only_the_very_same_job_resumes(tmp_path, values, change):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif", ome=True) as file:
        file.write(values)
        file.write(-values)
    (image, other), out, sigma = cs.open_series(path), tmp_path / "b.zarr", 10
    with pytest.raises(InterruptedError):
        stream(image, out, progress=stop_at_half)
    assert not out.exists()
    image = {"series": other, "values": image.with_values(2 * values)}.get(change, image)
    sigma += 0.001 * (change == "sigma")
    assert stream(image, out, sigma).resumed == 2 * (change == "nothing")
    assert_denoised(out, image.read(), sigma)


def test_blocks_outlive_a_read_error_and_the_repair_of_the_file(tmp_path, values, monkeypatch):
    monkeypatch.setattr(samples, "parts", lambda *_: [(0, (slice(32), slice(32)))])
    stored = zarr.create_array(path := tmp_path / "a.zarr", data=values, chunks=(32, 8))
    (path / "c" / "0" / "15").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="cannot read"):
        stream(cs.open_image(path), out := tmp_path / "b.zarr")
    values[:, :8] += 5  # the first block is out of date now, and the next two are not
    stored[:] = values
    assert stream(cs.open_image(path), out).resumed == 2
    assert_denoised(out, values)


def test_a_second_run_replaces_the_store(tmp_path, values, csaol):
    np.save(path := tmp_path / "a.npy", values)
    for sigma, flags in ((0, ()), (10, ()), (20, ("--overwrite",))):
        csaol("denoise", path, "--out", tmp_path / "b.zarr", "--sigma", sigma, *flags)
        assert_near(cs.read_image(tmp_path / "b.zarr")[0], cs.denoise(values, sigma))


def test_a_block_is_whole_shards_even_if_they_exceed_the_memory(tmp_path, values, monkeypatch):
    monkeypatch.setitem(blocks._BLOCK_VALUES, 2, 1500)
    zarr.create_array(path := tmp_path / "a.zarr", data=values, chunks=(8, 8), shards=(32, 48))
    assert stream(cs.open_image(path), out := tmp_path / "b.zarr").blocks == 3
    assert zarr.open_array(out).shards == (32, 48)
    assert_denoised(out, values)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_worker_in_another_folder_gets_the_image(tmp_path, values, monkeypatch, compression):
    def elsewhere(work, tasks, address):
        sent = pickle.dumps(work)
        assert sent.count(values.tobytes()) == bool(compression)
        monkeypatch.chdir(tmp_path.parent)
        yield from map(pickle.loads(sent), tasks)

    monkeypatch.setattr(streaming, "on_cluster", elsewhere)
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", values, compression=compression)
    stream(cs.open_image("a.tif"), "b.zarr", scheduler="stand-in")
    assert_denoised(tmp_path / "b.zarr", values)


@pytest.mark.slow
def test_a_cluster_gets_an_image_once_and_plans_a_dask_array(tmp_path, values):
    wide = np.tile(values, (8, 2)) + np.random.default_rng(1).random((256, 256), np.float32)
    tifffile.imwrite(path := tmp_path / "a.tif", wide, compression="zlib")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(1, **options) as cluster, Client(cluster) as client:
        scheduler, sizes = cluster.scheduler, []
        transitions = scheduler.transitions

        def watched(*arguments):
            sizes.append(sum(len(pickle.dumps(t.run_spec)) for t in scheduler.tasks.values()))
            scheduler.transitions = transitions
            return transitions(*arguments)

        scheduler.transitions = watched
        stream(cs.open_image(path), out := tmp_path / "b.zarr", scheduler=scheduler.address)
        assert wide.nbytes < sizes[0] < 2 * wide.nbytes
        assert_denoised(out, wide)
        doubled = wide.repeat(2, 1)  # its halo is wider than the graph foresees
        for lazy in (da.from_array(doubled, 256), client.persist(da.from_array(doubled, 256))):
            found = client.compute(cs.denoise(lazy, 10, Blur())).result(timeout=100)
            assert_near(found, cs.denoise(doubled, 10, Blur()))
