"""The calibrated axes of a signal, as HyperSpy and RosettaSciIO list them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .adapters import bin_names
from .units import LENGTHS, SECONDS

_SPECTRAL = re.compile("wave|energy|shift|freq", re.IGNORECASE)


def described(axes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The fields of a `Recording`, for two or more axes with a `size`, `scale`, `units` and so on.

    The picture is the last pair of axes of one kind, as a spectrum image's scan or a diffraction
    pattern.

    >>> nm, ev = {"size": 3, "scale": 2.0, "units": "nm"}, {"size": 2, "units": "eV", "offset": 7}
    >>> found = described([nm, nm, ev])
    >>> found["axes"], found["steps"]["X"], found["metadata"]
    ('YXC', (2.0, 'nm'), {'channel_names': ['7 eV', '8 eV']})
    """
    kinds = [(_unit(axis), axis.get("navigate"), _is_spectral(axis)) for axis in axes]
    pairs = [place for place in range(len(axes) - 1) if kinds[place] == kinds[place + 1]]
    rows = max(pairs, default=len(axes) - 2)
    letters = [_letter(axis) if len(axes) == 3 or _letter(axis) != "Z" else "P" for axis in axes]
    letters[rows : rows + 2] = "YX"
    by_letter = dict(zip(letters, axes, strict=True))
    steps = {a: (axis.get("scale", 0), _unit(axis)) for a, axis in by_letter.items() if _unit(axis)}
    steps = {a: step for a, step in steps.items() if a in ("TZYX" if pairs else "T")}
    spectrum = by_letter.get("C")
    return {
        "axes": "".join(letters),
        "steps": steps,
        "metadata": bin_names(_positions(spectrum), _unit(spectrum)) if spectrum else {},
        "guessed": "Z" in by_letter and "Z" not in steps,
    }


def _unit(axis: Mapping[str, Any]) -> str:
    unit = str(axis.get("units") or "")
    return "" if unit in ("_None_", "<undefined>") else unit.replace("um", "µm")


def _is_spectral(axis: Mapping[str, Any]) -> bool:
    return bool(_SPECTRAL.search(str(axis.get("name"))))


def _letter(axis: Mapping[str, Any]) -> str:
    """Of an axis beside the picture's."""
    unit = _unit(axis)
    if unit in ("s", *SECONDS) or str(axis.get("name")).lower() in ("t", "time"):
        return "T"
    stacks = axis.get("navigate", True) and unit in ("", "degree", "°", *LENGTHS)
    return "Z" if stacks and not _is_spectral(axis) else "C"


def _positions(axis: Mapping[str, Any]) -> np.ndarray:
    if "axis" in axis:
        return np.asarray(axis["axis"])
    return axis.get("offset", 0) + axis.get("scale", 1) * np.arange(axis["size"])
