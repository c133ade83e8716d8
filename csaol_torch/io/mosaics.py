"""The colour filters over a raw sensor, as the letters of their repeating square, row by row."""

import math

import numpy as np

COLOURS = "RGBCMYW"  # in the order of their codes in TIFF/EP and DNG


def is_pattern(letters: str) -> bool:
    """
    >>> [is_pattern(word) for word in ("GRBG", "MONO", "RGB")]
    [True, False, False]
    """
    square = math.isqrt(len(letters)) ** 2 == len(letters)
    return square and len(set(letters)) > 1 and set(letters) <= set(COLOURS)


def as_square(letters: str) -> np.ndarray:
    edge = math.isqrt(len(letters))
    return np.array(list(letters)).reshape(edge, edge)


def as_letters(cell: np.ndarray) -> str:
    """A cell that is no square is repeated until it is one."""
    edge = math.lcm(*cell.shape)
    return "".join(np.tile(cell, [edge // size for size in cell.shape]).flat)


def shifted(letters: str, rows: int, columns: int) -> str:
    """The pattern of a crop that leaves out so many rows and columns.

    >>> shifted("RGGB", 0, 1)
    'GRBG'
    """
    return as_letters(np.roll(as_square(letters), (-rows, -columns), (0, 1)))


def flipped(letters: str, axis: int, size: int) -> str:
    """The pattern once an image with `size` pixels along `axis` is mirrored along it.

    >>> flipped("RGGB", 0, 100), flipped("RGGB", 0, 101)
    ('GBRG', 'RGGB')
    """
    return as_letters(np.roll(np.flip(as_square(letters), axis), size, axis))


def transposed(letters: str) -> str:
    return as_letters(as_square(letters).T)
