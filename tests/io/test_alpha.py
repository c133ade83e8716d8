"""Pixels under an alpha of 0 are no data."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import csaol_torch as cs


@pytest.mark.parametrize("samples", [2, 4])
def test_a_transparent_pixel_is_masked(tmp_path, samples):
    values = np.full((6, 9, samples), 1, "u1")
    values[:2, :5, -1] = 0
    Image.fromarray(values).save(tmp_path / "a.png")
    image = cs.open_image(tmp_path / "a.png")
    assert image.mask().shape == image.shape
    assert (image.mask().reshape(6, 9, -1).numpy() == (values[..., -1:] > 0)).all()


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_even_alpha_masks_nothing(tmp_path, alpha):
    Image.new("RGBA", (9, 6), (1, 2, 3, alpha)).save(tmp_path / "a.png")
    assert cs.open_image(tmp_path / "a.png").mask() is None


def test_each_frames_alpha_joins_the_files_mask(tmp_path):
    values, declared = np.ones((3, 8, 8, 4), "u1"), np.arange(64).reshape(8, 8) > 9
    values[1, 4:, :, 3] = 0
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(values, photometric="rgb", extrasamples=["unassalpha"], metadata=None)
        file.write(declared, subfiletype=4, photometric="mask", metadata=None)
    wanted = (values[..., 3] > 0) & declared
    assert (cs.open_image(tmp_path / "a.tif").mask().numpy() == wanted[..., None]).all()
