"""The tags of a raw colour mosaic, as TIFF/EP and DNG have them."""

from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from ... import mosaics
from ...info import FLIPS

_CELL, _PATTERN, _PLANE_COLOURS, _LAYOUT = 33421, 33422, 50710, 50711
_LINEARIZATION, _ACTIVE_AREA = 50712, 50829
TAGS = {_CELL, _PATTERN, _PLANE_COLOURS, _LAYOUT, _LINEARIZATION}


def pattern(page: Any, orientation: int) -> str | None:
    """Of the upright image."""
    codes = page.tags.valueof(_PATTERN)
    if codes is None and page.photometric == PHOTOMETRIC.CFA:
        raise ValueError("it is a raw colour mosaic, but does not say of which pattern")
    if codes is None or page.samplesperpixel > 1:
        return None
    if page.tags.valueof(_LAYOUT, 1) != 1:
        raise ValueError("its colour mosaic is staggered, which is not supported")
    cell = np.array([mosaics.COLOURS[code] for code in codes])
    letters = mosaics.as_letters(cell.reshape(page.tags.valueof(_CELL, (2, 2))))
    # The pattern starts at the corner of the sensor's exposed part.
    top, left, *_ = page.tags.valueof(_ACTIVE_AREA, (0, 0))
    letters, shape = mosaics.shifted(letters, -top, -left), (page.imagelength, page.imagewidth)
    if orientation > 4:
        letters, shape = mosaics.transposed(letters), shape[::-1]
    for axis in FLIPS.get(orientation, ()):
        letters = mosaics.flipped(letters, axis, shape[axis])
    return letters


def light_table(page: Any) -> np.ndarray | None:
    """Some cameras store indices into a table of linear values."""
    table = page.tags.valueof(_LINEARIZATION)
    return None if table is None else np.array(table, np.uint16)


def tags(letters: str) -> list[tuple[Any, ...]]:
    """In the form of tifffile's `extratags`."""
    codes = bytes(mosaics.COLOURS.index(letter) for letter in letters)
    cell = mosaics.as_square(letters).shape
    return [(_CELL, "H", 2, cell, True), (_PATTERN, "B", len(codes), codes, True)]
