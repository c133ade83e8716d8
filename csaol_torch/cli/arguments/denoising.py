"""The flags of the commands that fit or remove noise."""

from pathlib import Path

from . import shared
from .shared import Add, text

# What each does, when `auto` does it, and what its `--no-` form does.
_SWITCHES = {
    "align": (
        "align a movie's frames",
        "for all but a named --model",
        "take a movie's frames as they lie",
    ),
    "joint": (
        "denoise the channels together",
        "for five or more that share their structure",
        "keep the channels apart",
    ),
    "fixed-pattern": (
        "remove the grain that all frames share",
        "if the scene moves under it",
        "keep the grain that all frames share",
    ),
}


def denoise(add: Add) -> None:
    shared.restoring(add, "the noise is fitted if unset", "leave alone")
    add(
        "--spacing",
        nargs="+",
        type=float,
        help="the steps along the spatial axes; the file's if unset",
    )
    add("--repair", action="store_true", help="replace hot and dead pixels")
    for name, (on, auto, off) in _SWITCHES.items():
        words = f"{on}: true, false, or auto {auto}"
        add(f"--{name}", nargs="?", const="true", default="auto", type=text, help=words)
        add(f"--no-{name}", action="store_true", help=off)
    shared.detector(add)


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
