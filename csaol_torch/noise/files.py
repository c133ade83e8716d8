"""Check the JSON of a noise model field by field, so that an error names the one that is wrong."""

import dataclasses
import json
import math
import sys
import types
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import cosines
from .clipping import Limits
from .family import Family, families

FORMAT = "csaol_torch noise"
VERSION = 1
_MOST_DIMS = 3
_SHOWN = 40  # characters of a wrong value in a message
_KINDS = {float: "a finite number", int: "a whole number", str: "a text", bool: "true or false"}


def arguments(entries: Any) -> dict[str, Any]:
    """Those of `NoiseModel`, from what its `to_dict` gives."""
    if not isinstance(entries, dict):
        raise _wrong("the noise", "an object", entries)
    name, version = _field(entries, "format", str), _field(entries, "version", int)
    if name != FORMAT or not 1 <= version <= VERSION:
        raise ValueError(f"it has the format {name!r}, version {version}")
    if not 1 <= (dims := _field(entries, "spatial_dims", int)) <= _MOST_DIMS:
        raise _wrong("spatial_dims", f"from 1 to {_MOST_DIMS}", dims)
    if min(margins := _field(entries, "margins", tuple[float, ...]), default=1) <= 0:
        raise _wrong("margins", "positive", margins)
    spectrum = _array(entries, "spectrum", [dims + 1])
    if spectrum is not None and set(spectrum.shape[1:]) != {cosines.CELLS}:
        raise _wrong("spectrum", f"of {cosines.CELLS} frequency bins an axis", spectrum.shape[1:])
    return {
        "laws": tuple(_law(law, name) for name, law in _items(entries, "laws")),
        "limits": tuple(_limits(pair, name) for name, pair in _items(entries, "limits")),
        "spatial_dims": dims,
        "doubts": _field(entries, "doubts", tuple[str, ...]),
        "margins": margins,
        "spectrum": spectrum,
        "mixing": _array(entries, "mixing", [2]),
        "sigma_map": _array(entries, "sigma_map", range(1, _MOST_DIMS + 2)),
    }


def _wrong(name: str, wanted: str, value: Any) -> ValueError:
    shown = json.dumps(value, default=repr)
    return ValueError(
        f"{name} must be {wanted}, not {shown[:_SHOWN]}{'...' * bool(shown[_SHOWN:])}"
    )


def _field(entries: dict[str, Any], key: str, kind: Any, within: str = "") -> Any:
    if key not in entries:
        raise ValueError(f"it lacks {within + key!r}")
    return _checked(entries[key], kind, within + key)


def _checked(value: Any, kind: Any, name: str) -> Any:
    """`value`, if it fits the annotation `kind`. One that JSON has no type for takes anything."""
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        options = [option for option in inner if option is not types.NoneType]
        optional = value is None and len(options) < len(inner)
        return value if optional or len(options) > 1 else _checked(value, options[0], name)
    if origin in (tuple, list):
        if not isinstance(value, list | tuple):
            raise _wrong(name, "a list", value)
        each = inner[0] if len(set(inner) - {...}) == 1 else Any
        return origin(_checked(item, each, f"{name}[{n}]") for n, item in enumerate(value))
    if kind in _KINDS:
        fits = isinstance(value, int | float if kind is float else kind)
        fits &= isinstance(value, bool) == (kind is bool)
        if not fits or (kind is float and not abs(value) <= sys.float_info.max):
            raise _wrong(name, _KINDS[kind], value)
    return value


def _items(entries: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    """The entries of a list with one for each channel, and their names."""
    if not (items := _field(entries, key, list)):
        raise _wrong(key, "a list of one or more entries", items)
    return [(f"{key}[{number}]", item) for number, item in enumerate(items)]


def _law(entries: Any, name: str) -> Family:
    """A family's parameters are checked against its annotations, and then by the family itself."""
    if not isinstance(entries, dict):
        raise _wrong(name, "an object", entries)
    family: Any = families().get(_field(entries, "family", str, f"{name}."))
    if family is None:
        raise _wrong(f"{name}.family", f"one of {', '.join(sorted(families()))}", entries["family"])
    kinds = _annotations(family)
    parameters = {
        key: _checked(value, kinds.get(key), f"{name}.{key}")
        for key, value in entries.items()
        if key != "family"
    }
    try:
        return family(**parameters)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is no {family.name} noise: {error}") from error


def _annotations(family: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(family)
    except NameError:  # of a type that the user's module imports only for its type checker
        return {field.name: field.type for field in dataclasses.fields(family)}


def _limits(pair: Any, name: str) -> Limits:
    if len(ends := _checked(pair, list[float | None], name)) != 2:
        raise _wrong(name, "a lower and an upper limit", pair)
    low, high = -math.inf if ends[0] is None else ends[0], math.inf if ends[1] is None else ends[1]
    if low > high:
        raise _wrong(name, "a lower and an upper limit", pair)
    return low, high


def _array(entries: dict[str, Any], key: str, ranks: Sequence[int]) -> np.ndarray | None:
    """Nested lists of numbers, `ranks` deep. NumPy alone would also take texts and booleans."""
    if (given := _field(entries, key, Any)) is None:
        return None
    try:
        array = np.array(given, object)
        if array.ndim in ranks and array.size and set(map(type, array.flat)) <= {int, float}:
            return array.astype(np.float64)
    except (OverflowError, ValueError):
        pass
    depth = f"{ranks[0]} to {ranks[-1]}" if len(ranks) > 1 else ranks[0]
    raise _wrong(key, f"null, or an array of numbers with {depth} axes", given)
