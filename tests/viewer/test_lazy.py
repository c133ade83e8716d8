import dask.array as da
import numpy as np
import pytest
import zarr

import csaol_torch as cs


class Counted:
    """An array that notes which of its first indices were read."""

    def __init__(self, array):
        self.array, self.seen = array, set()
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        first = index[0] if isinstance(index, tuple) else index
        self.seen |= set(np.atleast_1d(np.arange(self.shape[0])[first]).tolist())
        return self.array[index]


@pytest.mark.parametrize("through_dask", [False, True])
def test_a_zarr_is_read_only_where_it_is_seen(user, viewer, picture, tmp_path, through_dask):
    values = np.stack([np.roll(picture, 9 * n, 1) for n in range(6)])
    store = zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(1, 64, 64))
    counted = Counted(store)
    layer = da.from_array(counted, store.chunks, meta=values[:0]) if through_dask else store
    viewer.add_image(layer, axis_labels=("position", "y", "x"), contrast_limits=(0, 4000))
    viewer.dims.set_current_step(0, 4)
    counted.seen.clear()
    result, residual = user.runs(user.opens("Denoise"))
    assert isinstance(result, da.Array) and isinstance(residual, da.Array)
    assert counted.seen == ({4} if through_dask else set())
    np.testing.assert_allclose(result, cs.denoise(values, axes="PYX"), atol=0.8)
    np.testing.assert_allclose(result + residual, values, atol=0.01)


def test_a_lazy_movie_in_many_blocks(user, viewer, stack, monkeypatch):
    monkeypatch.setattr("csaol_torch.viewer.work.restoring._BLOCK_EDGE", 24)
    viewer.add_image(da.from_array(stack, (1, 40, 48)), axis_labels=tuple("TYX"))
    result, _ = user.runs(user.opens("Denoise"))
    assert result.numblocks == (1, 2, 2)  # a block holds a whole run of frames
    np.testing.assert_allclose(result, cs.denoise(stack, axes="TYX"), atol=0.8)


def test_each_level_of_a_pyramid_is_denoised(user, viewer, picture):
    levels = [picture, picture[::2, ::2]]
    viewer.add_image([da.from_array(level, 64) for level in levels], multiscale=True)
    result, residual = user.runs(user.opens("Denoise"))
    assert viewer.layers[1].multiscale and len(residual) == 2
    for lazy, level in zip(result, levels, strict=True):
        assert isinstance(lazy, da.Array)
        np.testing.assert_allclose(lazy, cs.denoise(level), atol=0.8)


def test_of_a_slide_only_the_view_and_a_sample_are_read(user, viewer, picture):
    tile, read = np.tile(picture[:, :128], (2, 2)), set()

    def level(count):
        def block(block_id=None):
            read.add((count, *block_id))
            return tile

        return da.map_blocks(block, chunks=((256,) * count,) * 2, meta=tile[:0])

    counts = 64, 16, 4, 2, 1
    viewer.add_image(list(map(level, counts)), multiscale=True, contrast_limits=(0, 4000))
    result, _ = user.runs(user.opens("Denoise"))
    assert result[0].shape == (16384, 16384) and 0 < len(read) < 64**2 / 20


def test_a_store_that_cannot_be_read_gives_a_message(user, viewer, picture, tmp_path):
    store = zarr.create_array(tmp_path / "a.zarr", data=picture, chunks=(64, 64))
    viewer.add_image(store)
    panel = user.opens("Denoise")
    (tmp_path / "a.zarr" / "c" / "0" / "0").write_bytes(b"damaged")
    user.is_refused(panel, "could not be read")
