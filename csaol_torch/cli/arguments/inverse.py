"""The flags of the commands that solve inverse problems."""

from pathlib import Path
from typing import Literal

from . import shared
from .shared import Add, text


def _solving(add: Add) -> None:
    add("--nonnegative", action="store_true", help="forbid negative values in any case")


def inpaint(add: Add) -> None:
    shared.restoring(add, "0 if unset", "fill, besides NaN")
    _solving(add)


def upscale(add: Add) -> None:
    shared.restoring(add, "the noise is fitted if unset", "leave alone")
    add("--factor", type=Literal[2, 3, 4], default=2, help="how many times as wide and high")
    _solving(add)


def deblur(add: Add) -> None:
    shared.restoring(add, "the noise is fitted if unset", "leave alone")
    _solving(add)
    add("--kernel", type=Path, help="the PSF, as an image or a .npy file; else the optics give it")
    add("--na", type=float | None, help="the objective's numerical aperture; the file's if unset")
    add(
        "--wavelength",
        nargs="+",
        type=float,
        help="of the emitted light in nm, or one for each channel; the file's if unset",
    )
    add("--kind", type=text, help="widefield or confocal; the file's if unset, or else widefield")
    add(
        "--index",
        type=float | None,
        help="the immersion's refractive index; the file's if unset, or the usual one for the NA",
    )
    add("--excitation", nargs="+", type=float, help="a confocal's exciting light, as --wavelength")
    add("--pinhole", type=float | None, help="a confocal's, in Airy units; a point if unset")
    add(
        "--spacing",
        nargs="+",
        type=float,
        help="the pixel's size in µm: one number, Y X, or Z Y X; the file's if unset",
    )
    shared.detector(add)
