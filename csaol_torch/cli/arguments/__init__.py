"""Every command's arguments. Each flag is also a key of a config file, with `_` for `-`."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

from jsonargparse import DefaultHelpFormatter, Namespace

from ... import __version__
from . import denoising, inspecting, inverse, training
from .configs import Parser
from .shared import Add


class Command(NamedTuple):
    module: str
    declare: Callable[[Add], None]
    summary: str


COMMANDS = {
    "demo": Command(
        "demo", inspecting.demo, "learn from sample photographs, denoise one, write pictures"
    ),
    "train": Command("training", training.train, "learn an analysis operator from images"),
    "train-denoiser": Command(
        "training", training.train_denoiser, "train or fine-tune a denoising network"
    ),
    "train-reconstructor": Command(
        "training", training.train_reconstructor, "train a network to deblur or to upscale"
    ),
    "train-prior": Command(
        "training", training.train_prior, "train a ridge prior, whose restorations converge"
    ),
    "denoise": Command("restoring", denoising.denoise, "remove noise from a file or a folder"),
    "inpaint": Command("restoring", inverse.inpaint, "fill in missing pixels"),
    "deblur": Command("restoring", inverse.deblur, "deconvolve: undo a known blur"),
    "upscale": Command("restoring", inverse.upscale, "restore a picture at 2 to 4 times its size"),
    "noise": Command(
        "inspecting", denoising.noise, "fit the noise of images, and print, draw or save it"
    ),
    "evaluate": Command(
        "scoring", denoising.evaluate, "denoise and score, on real pairs or added noise"
    ),
    "show": Command("inspecting", inspecting.show, "describe a model and draw its filters"),
    "export": Command("inspecting", inspecting.export, "write a network as an ONNX file"),
    "dictionary": Command("dictionary", training.dictionary, "learn a synthesis dictionary"),
    "doctor": Command(
        "doctor", inspecting.doctor, "show versions, devices and which kernels serve"
    ),
}


class _PlainHelp(DefaultHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        shown = action.default not in (None, argparse.SUPPRESS) and action.default is not False
        return f"{action.help or ''}{' (default: %(default)s)' * shown}"


def parse(argv: list[str]) -> tuple[str, Namespace]:
    """The command's name and its options."""
    top = argparse.ArgumentParser(
        prog="csaol",
        description="Learn co-sparse analysis operators, and restore images with them.",
        epilog="\n".join(f"  {name:21}{command.summary}" for name, command in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        exit_on_error=False,
    )
    top.add_argument("--version", action="version", version=f"csaol_torch {__version__}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    name = top.parse_args(argv[:1] or ["--help"]).command
    parser = Parser(
        prog=f"csaol {name}",
        description=COMMANDS[name].summary,
        exit_on_error=False,
        print_config=None,
        allow_abbrev=False,
        formatter_class=_PlainHelp,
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
