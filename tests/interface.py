"""Describe the importable package's public interface, and what its v1 models give.

Run under a release, `python tests/interface.py FOLDER` records both for `test_released.py`.
"""

import inspect
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from skimage import data

import csaol_torch as cs
from csaol_torch.cli.arguments import COMMANDS


def parameters(function):
    """`name` is positional, `*name` keyword-only, and `=` follows if it may be left out."""
    return [
        "*" * (p.kind > p.POSITIONAL_OR_KEYWORD) + name + "=" * (p.default is not p.empty)
        for name, p in inspect.signature(function).parameters.items()
    ]


def members(name):
    """A public name's parameters, and those of a class's own methods; None for an attribute."""
    item = getattr(cs, name)
    if isinstance(item, type) and issubclass(item, BaseException):
        return {name: None}
    found = {name: parameters(item)}
    for member, value in vars(item).items() if isinstance(item, type) else ():
        if not member.startswith("_"):
            value = getattr(item, member, value)
            found[f"{name}.{member}"] = parameters(value) if inspect.isroutine(value) else None
    return found


def flags(command):
    """Each flag's default, and whether it is required."""
    found = {}

    def add(name, default=None, required=False, **_):
        found[name] = [str(default), required]

    COMMANDS[command].declare(add)
    return found


def results():
    colour = torch.tensor(data.astronaut()[70:94, 200:230]).permute(2, 0, 1).float()
    rgb, grey = cs.add_noise(colour, 15), cs.add_noise(colour[1], 15)
    volume = cs.add_noise(torch.stack([colour[1, n : n + 10, :12] for n in range(8)]), 15)
    known, white = torch.arange(720).view(24, 30) % 7 < 4, {"noise": "gaussian"}
    return {
        "grey": cs.denoise(grey, 15, "grey-v1"),
        "blind": cs.denoise(grey, model="grey-v1", **white),
        "blind, unnamed": cs.denoise(grey, model="grey-v1"),
        "photons": cs.denoise(cs.add_poisson_noise(colour[1], 4), model="grey-v1", noise=(4, 0)),
        "rgb": cs.denoise(rgb, model="rgb-v1", **white),
        "volume": cs.denoise(volume, 15, "volume-v1"),
        "operator": cs.denoise(grey, 15, "operator-v1"),
        "inpainted": cs.inpaint(colour[1], known, model="grey-v1"),
        "deblurred": cs.deblur(grey, torch.ones(2, 3), 15, "grey-v1"),
    }


def described():
    return {
        "names": {k: v for n in cs.__all__ for k, v in members(n).items()},
        "commands": {command: flags(command) for command in COMMANDS},
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "interface.json").write_text(json.dumps(described()), encoding="utf-8")
    save_file({n: r.contiguous() for n, r in results().items()}, folder / "shipped.safetensors")
