"""Each file holds its pixels' colour codes as values, so the array tells the right pattern."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from astropy.io import fits

import csaol_torch as cs

XTRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


def sensor(letters, shape):
    edge = int(len(letters) ** 0.5)
    cell = np.array(["RGB".index(letter) for letter in letters], "u2").reshape(edge, edge)
    return np.tile(cell, (20, 20))[: shape[0], : shape[1]]


def assert_describes_its_values(path):
    image = cs.open_image(path)
    assert np.array_equal(image.read(), sensor(image.info.mosaic, image.shape))


def write_dng(path, raw, letters, orientation=1, tags=()):
    edge, codes = int(len(letters) ** 0.5), bytes("RGB".index(letter) for letter in letters)
    tags = [(33421, "H", 2, (edge, edge)), (33422, "B", len(codes), codes), *tags]
    with tifffile.TiffWriter(path) as file:
        first = [(274, "H", 1, orientation), (50706, "B", 4, bytes([1, 4, 0, 0]))]
        preview = np.zeros((4, 4, 3), "u1")
        file.write(preview, subfiletype=1, subifds=1, extratags=first, metadata=None)
        file.write(raw, photometric="cfa", extratags=tags, metadata=None)
    return path


@pytest.mark.parametrize("order", [None, "TOP-DOWN", "BOTTOM-UP"])
@pytest.mark.parametrize("top, left, height", [(0, 0, 12), (0, 1, 13), (1, 0, 13), (3, 1, 12)])
def test_fits_cards_give_the_pattern_of_the_array(tmp_path, order, top, left, height):
    picture = sensor("RGGB", (top + height, left + 10))[top:, left:]
    cards = fits.Header({"BAYERPAT": "RGGB", "XBAYROFF": left, "YBAYROFF": top, "ROWORDER": order})
    fits.writeto(path := tmp_path / "a.fits", picture[:: -1 if order == "BOTTOM-UP" else 1], cards)
    assert_describes_its_values(path)
    cs.write_image(out := tmp_path / "b.fits", cs.open_image(path))
    assert all(fits.getheader(out)[name] == cards[name] for name in ("BAYERPAT", "YBAYROFF"))
    with pytest.warns(UserWarning, match="FITS headers"):
        cs.write_image(out := tmp_path / "b.tif", cs.open_image(path))
    assert_describes_its_values(out)


@pytest.mark.parametrize("shape, word", [((3, 8, 8), "RGGB"), ((8, 8), "NONE"), ((8, 8), "")])
def test_developed_and_grey_fits_have_no_mosaic(tmp_path, shape, word):
    fits.writeto(path := tmp_path / "a.fits", np.zeros(shape), fits.Header({"BAYERPAT": word}))
    assert cs.open_image(path).info.mosaic is None


@pytest.mark.filterwarnings("ignore:.*does not carry over")
@pytest.mark.parametrize("letters", ["GRBG", XTRANS])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_dng_s_pattern_turns_with_the_picture_and_is_kept(tmp_path, letters, orientation):
    path = write_dng(tmp_path / "a.dng", sensor(letters, (14, 17)), letters, orientation)
    assert cs.open_image(path).shape == ((17, 14) if orientation > 4 else (14, 17))
    assert_describes_its_values(path)
    for name in ("b.tif", "b.ome.tif", "b.fits"):
        cs.write_image(tmp_path / name, cs.open_image(path))
        assert_describes_its_values(tmp_path / name)


def test_a_dng_s_margin_and_table_are_applied(tmp_path):
    raw = 2 - sensor("RGGB", (13, 13))[1:]
    tags = [(50829, "H", 4, (1, 2, 12, 13)), (50712, "H", 3, (2, 1, 0))]
    assert_describes_its_values(write_dng(tmp_path / "a.dng", raw, "RGGB", tags=tags))


def test_a_given_pattern_is_written_or_its_loss_is_named(tmp_path):
    cards = fits.Header({"BAYERPAT": "RGGB", "XBAYROFF": 1, "ROWORDER": "BOTTOM-UP"})
    fits.writeto(path := tmp_path / "a.fits", sensor("GBRG", (8, 8)), cards)
    image = cs.open_image(path)
    image = replace(image, info=replace(image.info, mosaic="GBRG"))
    cs.write_image(out := tmp_path / "b.fits", image)
    assert_describes_its_values(out)
    with pytest.warns(UserWarning, match="GBRG mosaic"):
        cs.write_image(tmp_path / "b.png", image)
