"""Flags that several commands have."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Add = Callable[..., Any]
NOISES = "auto, gaussian, poisson-gaussian, rician, or a JSON file of `csaol noise`"


def text(value: object) -> str:
    """A name as it was typed, even if it looks like a number."""
    return str(value)


def running(add: Add) -> None:
    add("--device", type=text, help="cpu, cuda, cuda:1 or mps; the fastest if unset")
    add("--quiet", action="store_true", help="show no progress")


def writing(add: Add) -> None:
    add("--overwrite", action="store_true", help="replace originals, or files of another kind")


def learning(add: Add) -> None:
    add("--config", action="config", help="a YAML file of flags; flags typed here win")
    add("--seed", type=int, default=0, help="of the first weights and the samples")
    add(
        "--max-memory",
        type=float,
        default=2.0,
        help="GiB of images to keep; a random share if more",
    )
    writing(add)
    running(add)


def model(add: Add) -> None:
    add(
        "--model",
        type=text,
        help="fast, best, a shipped name or a file; one that suits the image if unset",
    )
    add("--strength", type=float, default=1.0, help="above 1 smooths more")
    running(add)


def noise_flags(add: Add) -> None:
    add("--noise", type=text, help=NOISES)
    add(
        "--gain",
        type=float | None,
        help="Poisson-Gaussian noise has variance GAIN·value + VARIANCE",
    )
    add("--variance", type=float | None, help="see --gain")


def nodata(add: Add) -> None:
    add("--nodata", type=float | None, help="a value that marks missing pixels, as NaN does")


def axes(add: Add) -> None:
    add(
        "--axes",
        type=text,
        help="such as TZYX; C is channels, S colour, P series; the file's if unset",
    )


def detector(add: Add) -> None:
    add("--stripes", type=text, help="remove them: auto, rows or columns; none does not even warn")
    add("--dark", type=Path, help="a frame taken without light, or a stack of them, to subtract")
    add("--flat", type=Path, help="a frame of even light, or a stack of them, to divide by")
    add("--mosaic", type=text, help="a raw sensor's colours, as RGGB, or none; the file's if unset")


def restoring(add: Add, sigma: str, masked: str) -> None:
    add("input", type=Path, help="a file or a folder")
    add("--out", required=True, type=Path, help="a file or a folder")
    add(
        "--sigma",
        nargs="+",
        type=float,
        help=f"white noise's level, or one for each channel; {sigma}",
    )
    noise_flags(add)
    add("--dtype", type=text, help="such as float32 or uint16; the input's if unset")
    add("--mask", type=Path, help=f"an image in which white marks what to {masked}")
    nodata(add)
    axes(add)
    add("--stack", type=text, help="T, Z or C: a folder's numbered files are one image along it")
    add("--report", type=Path, help="a folder for before, after and residual pictures, and the fit")
    add("--tile", type=int | None, help="the edge of a tile; chosen by the size if unset")
    add("--scheduler", type=text, help="a dask.distributed cluster's address, for --out X.zarr")
    writing(add)
    model(add)
