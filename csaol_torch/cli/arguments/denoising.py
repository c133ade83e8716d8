"""The flags of the commands that fit or remove noise."""

from pathlib import Path

from . import shared
from .shared import Add, text


def denoise(add: Add) -> None:
    shared.restoring(add, "the noise is fitted if unset")
    add("--mask", type=Path, help="an image in which white marks what to leave alone")
    shared.nodata(add)
    shared.axes(add)
    add(
        "--spacing",
        nargs="+",
        type=float,
        help="the steps along the spatial axes; the file's if unset",
    )
    add("--scheduler", type=text, help="a dask.distributed cluster's address, for --out X.zarr")
    add("--repair", action="store_true", help="replace hot and dead pixels")
    add(
        "--align",
        nargs="?",
        const="true",
        default="auto",
        type=text,
        help="align a movie's frames: true, false, or auto for all but a named --model",
    )
    add("--no-align", action="store_true", help="take a movie's frames as they lie")
    add("--no-fixed-pattern", action="store_true", help="keep the grain that all frames share")
    add("--stripes", type=text, help="remove them: auto, rows or columns; none does not even warn")
    add("--dark", type=Path, help="a frame taken without light, or a stack of them, to subtract")
    add("--flat", type=Path, help="a frame of even light, or a stack of them, to divide by")
    add("--mosaic", type=text, help="a raw sensor's colours, as RGGB, or none; the file's if unset")
    add("--report", type=Path, help="a folder for before, after and residual pictures, and the fit")
    add("--tile", type=int | None, help="the edge of a tile; chosen by the size if unset")


def noise(add: Add) -> None:
    add("images", nargs="+", type=Path, help="files and folders that share their noise")
    add("--out", type=Path, help="a picture of the fit, or a .json file for --noise")
    add("--json", action="store_true", help="print the whole model as JSON")
    add("--family", type=text, default="auto", help="gaussian, poisson-gaussian, curve or rician")
    add("--varying", action="store_true", help="also fit a smooth map of sigma over the frame")
    shared.nodata(add)
    shared.axes(add)
    shared.writing(add)


def evaluate(add: Add) -> None:
    add(
        "images", nargs="+", type=Path, help="clean files and folders; with --reference, noisy ones"
    )
    add(
        "--reference", type=Path, help="their clean versions: a file, or a folder of the same names"
    )
    add("--sigma", type=float | None, help="the level of white noise to add, or that they have")
    shared.noise_flags(add)
    add("--seed", type=int, default=0, help="image number i gets the noise of seed + i")
    add(
        "--peak",
        type=float | None,
        help="for PSNR; the file type's range, or the floats', if unset",
    )
    shared.axes(add)
    add("--json", action="store_true", help="print JSON in place of a table")
    shared.model(add)
