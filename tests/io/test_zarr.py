"""Stores are written as their sources were stored."""

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec

import csaol_torch as cs


def scale(*steps):
    return {"coordinateTransformations": [{"type": "scale", "scale": list(steps)}]}


def write_pyramid(path, values, factor, small_shape, **of_all):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    levels = [{"path": "0"} | scale(1.0, 2.0), {"path": "1"} | scale(factor, 2 * factor)]
    pyramid = {"axes": axes, "datasets": levels, **of_all}
    group = zarr.create_group(
        path, attributes={"ome": {"version": "0.5", "multiscales": [pyramid]}}
    )
    group.create_array("0", data=values, dimension_names=["y", "x"])
    group.create_array("1", shape=small_shape, dtype=values.dtype, dimension_names=["y", "x"])
    return path


def test_the_pyramid_s_own_scale_follows_the_level_s(tmp_path, stack):
    path = write_pyramid(tmp_path / "a.zarr", stack[0], 2.0, (20, 24), **scale(0.5, 0.1))
    assert cs.open_image(path).spacing == {"Y": 0.5, "X": 0.2}


@pytest.mark.parametrize("small_shape", [(3, 4), (2, 3)])
def test_levels_shrink_by_the_declared_factor(tmp_path, small_shape):
    values = np.random.default_rng(0).random((10, 13), "f4")
    path = write_pyramid(tmp_path / "a.zarr", values, 4.0, small_shape)
    cs.write_image(out := tmp_path / "b.zarr", cs.open_image(path))
    means = [values[4 * y :, 4 * x :][:4, :4].mean() for y, x in np.ndindex(small_shape)]
    assert np.allclose(zarr.open_array(out / "1")[...].ravel(), means)


@pytest.mark.parametrize(
    "storage",
    [
        {"shards": (8, 32, 64), "compressors": BloscCodec(cname="lz4", clevel=3)},
        {"compressors": {"id": "blosc", "cname": "zstd"}, "zarr_format": 2},
        {"compressors": None},
    ],
)
def test_shards_and_compression_are_kept(tmp_path, stack, storage):
    old = zarr.create_array(path := tmp_path / "a.zarr", data=stack, chunks=(4, 16, 16), **storage)
    cs.write_image(copy := tmp_path / "b.zarr", cs.open_image(path))
    assert np.array_equal(new := zarr.open_array(copy), stack)
    assert (new.shards, new.chunks, new.compressors) == (old.shards, old.chunks, old.compressors)
    assert len(list(copy.rglob("*"))) == len(list(path.rglob("*")))
