"""Every command's arguments. Each flag is also a key of a config file, with `_` for `-`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jsonargparse import ArgumentParser, Namespace

from .. import __version__

Add = Callable[..., Any]
_NOISES = "auto, gaussian, poisson-gaussian, rician, or a JSON file of `csaol noise`"


def _text(value: object) -> str:
    """A name as it was typed, even if it looks like a number."""
    return str(value)


def _running(add: Add) -> None:
    add("--device", type=_text, help="cpu, cuda, cuda:1 and so on; CUDA if there is one")
    add("--quiet", action="store_true", help="show no progress")


def _writing(add: Add) -> None:
    add("--overwrite", action="store_true", help="replace originals, or files of another kind")


def _learning(add: Add) -> None:
    add("--config", action="config", help="a YAML file of flags; flags typed here win")
    add("--seed", type=int, default=0, help="of the first weights and the samples")
    add(
        "--max-memory",
        type=float,
        default=2.0,
        help="GiB of images to keep; a random share if more",
    )
    _writing(add)
    _running(add)


def _training(add: Add) -> None:
    add("images", nargs="+", type=Path, help="files and folders")
    add("--out", required=True, type=Path, help="the model file to write")
    add("--resume", action="store_true", help="continue from OUT.checkpoint, if there is one")
    add("--checkpoint-seconds", type=float, default=10.0, help="time between checkpoints")
    add(
        "--patch-shape",
        nargs="+",
        type=int,
        help="taps along each axis; by the files' axes if unset",
    )
    add("--filters", nargs="+", type=int, help="for each axis; one more than the taps if unset")
    _learning(add)


def _train(add: Add) -> None:
    _training(add)
    add("--batch-size", type=int, default=500, help="patches in a step")
    add("--center", type=bool, default=True, help="remove each patch's mean")
    add("--nu", type=float | None, help="the slope of the sparsity measure; 10·taps if unset")
    add("--kappa", type=float | None, help="the rank penalty; by the operator's size if unset")
    add("--mu", type=float, default=1e-4, help="the coherence penalty")
    add("--lr", type=float | None, help="use the paper's line search from this step, and its stop")
    add("--window", type=int, default=2000, help="costs that the line search of --lr averages")
    add("--max-steps", type=int | None, help="stop here even if not converged")


def _train_denoiser(add: Add) -> None:
    _training(add)
    add(
        "--init",
        type=_text,
        help="a network, an operator or scratch; the best shipped network if no size is set",
    )
    add("--targets", type=Path, help="clean images or second exposures, under the same names")
    add("--frames", action="store_true", help="train each frame of a movie on its neighbours")
    add("--minutes", type=float | None, help="end within this time")
    add("--stages", type=int | None, help="of a new network; 8 if unset")
    add("--channels", type=int | None, help="3 for colour filters; if unset, 1 for each on its own")
    add("--dilations", nargs="+", type=int, help="of the stages in turn; 1 2 1 3 if unset")
    add("--coarse", type=int | None, help="add pooled stages, and follow the noise's spectrum")
    add("--sigma", nargs="+", type=float, help="a noise level or a range, in the files' units")
    add("--noisy", action="store_true", help="the images are noisy, and there are no clean ones")
    add(
        "--noise",
        type=_text,
        help=f"{_NOISES}; or sensors, to add all kinds; measured on noisy images if unset",
    )
    add("--steps", type=int, default=3000, help="of the optimizer")
    add("--batch-size", type=int | None, help="crops in a step; 6, or 1 for volumes, if unset")
    add("--crop", type=int | None, help="the edge of a crop; 64, or 32 for volumes, if unset")
    add("--lr", type=float | None, help="0.1, or 0.005 to fine-tune, if unset")
    add("--validation", nargs="+", type=Path, help="images to score; every twentieth if unset")


def _model(add: Add) -> None:
    add(
        "--model",
        type=_text,
        help="a file or a shipped name; a fast one that suits the image if unset",
    )
    add("--strength", type=float, default=1.0, help="above 1 smooths more")
    _running(add)


def _noise_flags(add: Add) -> None:
    add("--noise", type=_text, help=_NOISES)
    add(
        "--gain",
        type=float | None,
        help="Poisson-Gaussian noise has variance GAIN·value + VARIANCE",
    )
    add("--variance", type=float | None, help="see --gain")


def _nodata(add: Add) -> None:
    add("--nodata", type=float | None, help="a value that marks missing pixels, as NaN does")


def _axes(add: Add) -> None:
    add(
        "--axes",
        type=_text,
        help="such as TZYX; C is channels, S colour, P series; the file's if unset",
    )


def _restoring(add: Add, sigma: str) -> None:
    add("input", type=Path, help="a file or a folder")
    add("--out", required=True, type=Path, help="a file or a folder")
    add(
        "--sigma",
        nargs="+",
        type=float,
        help=f"white noise's level, or one for each channel; {sigma}",
    )
    _noise_flags(add)
    add("--dtype", type=_text, help="such as float32 or uint16; the input's if unset")
    _writing(add)
    _model(add)


def _denoise(add: Add) -> None:
    _restoring(add, "the noise is fitted if unset")
    add("--mask", type=Path, help="an image in which white marks what to leave alone")
    _nodata(add)
    _axes(add)
    add(
        "--spacing",
        nargs="+",
        type=float,
        help="the steps along the spatial axes; the file's if unset",
    )
    add("--scheduler", type=_text, help="a dask.distributed cluster's address, for --out X.zarr")
    add("--repair", action="store_true", help="replace hot and dead pixels")
    add("--report", type=Path, help="a folder for before, after and residual pictures, and the fit")
    add("--tile", type=int | None, help="the edge of a tile; chosen by the size if unset")


def _solving(add: Add) -> None:
    add("--nonnegative", action="store_true", help="forbid negative values in any case")
    add("--tile", type=int | None, help="the edge of a tile; chosen by the size if unset")


def _export(add: Add) -> None:
    add("model", type=_text, help="a file or a shipped name")
    add("--out", required=True, type=Path, help="the .onnx file to write")
    _writing(add)


def _inpaint(add: Add) -> None:
    _restoring(add, "0 if unset")
    add("--mask", type=Path, help="an image in which white marks what to fill, besides NaN")
    _solving(add)
    _nodata(add)


def _deblur(add: Add) -> None:
    _restoring(add, "estimated if unset")
    _solving(add)
    add("--kernel", required=True, type=Path, help="the blur, as an image or a .npy file")


def _noise(add: Add) -> None:
    add("images", nargs="+", type=Path, help="files and folders that share their noise")
    add("--out", type=Path, help="a picture of the fit, or a .json file for --noise")
    add("--json", action="store_true", help="print the whole model as JSON")
    add("--family", type=_text, default="auto", help="gaussian, poisson-gaussian, curve or rician")
    add("--varying", action="store_true", help="also fit a smooth map of sigma over the frame")
    _nodata(add)
    _writing(add)


def _evaluate(add: Add) -> None:
    add(
        "images", nargs="+", type=Path, help="clean files and folders; with --reference, noisy ones"
    )
    add(
        "--reference", type=Path, help="their clean versions: a file, or a folder of the same names"
    )
    add("--sigma", type=float | None, help="the level of white noise to add, or that they have")
    _noise_flags(add)
    add("--seed", type=int, default=0, help="image number i gets the noise of seed + i")
    add(
        "--peak",
        type=float | None,
        help="for PSNR; the file type's range, or the floats', if unset",
    )
    _axes(add)
    add("--json", action="store_true", help="print JSON in place of a table")
    _model(add)


def _show(add: Add) -> None:
    add("model", type=_text, help="a file or a shipped name")
    add("--out", type=Path, help="a picture of the filters to write")
    add("--images", nargs="+", type=Path, help="measure the co-sparsity of their patches")
    _writing(add)


def _dictionary(add: Add) -> None:
    add("samples", nargs="+", type=Path, help="a .npy file with a sample in each row, or images")
    add("--atoms", required=True, type=int, help="how many to learn")
    add("--out", required=True, type=Path, help="the .npy file to write, with an atom in each row")
    add("--picture", type=Path, help="where to draw the atoms; OUT with .png if unset")
    methods = Literal["moments", "sos", "alternating"]
    add(
        "--method",
        type=methods | None,
        help="moments for samples, alternating for images, if unset",
    )
    add("--init", type=_text, help="for alternating: moments, sos or a .npy file of atoms")
    add("--penalty", type=float | None, help="for alternating: the weight of the codes' ℓ1 norm")
    add("--steps", type=int | None, help="for alternating: the number of mini-batches")
    add("--patch-shape", nargs="+", type=int, help="of the patches of images; 8 8 if unset")
    add("--patches", type=int, default=200_000, help="how many to draw from images")
    _learning(add)


def _demo(add: Add) -> None:
    add("--out", type=Path, default=Path("csaol-demo"), help="the folder to write to")
    _writing(add)
    _running(add)


class Command(NamedTuple):
    module: str
    declare: Callable[[Add], None]
    summary: str


COMMANDS = {
    "demo": Command("demo", _demo, "learn from sample photographs, denoise one, write pictures"),
    "train": Command("training", _train, "learn an analysis operator from images"),
    "train-denoiser": Command(
        "training", _train_denoiser, "train or fine-tune a denoising network"
    ),
    "denoise": Command("restoring", _denoise, "remove noise from a file or a folder"),
    "inpaint": Command("restoring", _inpaint, "fill in missing pixels"),
    "deblur": Command("restoring", _deblur, "undo a known blur"),
    "noise": Command("inspecting", _noise, "fit the noise of images, and print, draw or save it"),
    "evaluate": Command("scoring", _evaluate, "denoise and score, on real pairs or added noise"),
    "show": Command("inspecting", _show, "describe a model and draw its filters"),
    "export": Command("inspecting", _export, "write a network as an ONNX file"),
    "dictionary": Command("dictionary", _dictionary, "learn a synthesis dictionary"),
}


def parse(argv: list[str]) -> tuple[str, Namespace]:
    """The command's name and its options."""
    top = argparse.ArgumentParser(
        prog="csaol",
        description="Learn co-sparse analysis operators, and restore images with them.",
        epilog="\n".join(f"  {name:16}{command.summary}" for name, command in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        exit_on_error=False,
    )
    top.add_argument("--version", action="version", version=f"csaol_torch {__version__}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    name = top.parse_args(argv[:1] or ["--help"]).command
    parser = ArgumentParser(
        prog=f"csaol {name}",
        description=COMMANDS[name].summary,
        exit_on_error=False,
        print_config=None,
        allow_abbrev=False,
    )
    COMMANDS[name].declare(parser.add_argument)
    options = parser.parse_args(_config_first(argv[1:]))
    for action in parser._actions:
        if action.default not in (None, argparse.SUPPRESS) and options.get(action.dest, 0) is None:
            raise ValueError(
                f"{action.dest} has no value in the config file; give one, or delete it"
            )
    return name, options


def _config_first(argv: list[str]) -> list[str]:
    """Later arguments win, and typed flags should, wherever `--config` stands."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    finder.add_argument("--config", action="append", default=[])
    found, others = finder.parse_known_args(argv)
    return [*(f"--config={path}" for path in found.config), *others]
