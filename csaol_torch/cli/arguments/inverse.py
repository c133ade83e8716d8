"""The flags of the commands that solve inverse problems."""

from pathlib import Path

from . import shared
from .shared import Add


def _solving(add: Add) -> None:
    add("--nonnegative", action="store_true", help="forbid negative values in any case")
    add("--tile", type=int | None, help="the edge of a tile; chosen by the size if unset")


def inpaint(add: Add) -> None:
    shared.restoring(add, "0 if unset")
    add("--mask", type=Path, help="an image in which white marks what to fill, besides NaN")
    _solving(add)
    shared.nodata(add)


def deblur(add: Add) -> None:
    shared.restoring(add, "estimated if unset")
    _solving(add)
    add("--kernel", required=True, type=Path, help="the blur, as an image or a .npy file")
