"""Zeiss's CZI, through Zeiss's pylibCZIrw. Each scene is a series, with its tiles stitched."""

import functools
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ...core.extras import Unsupported, needed
from ..adapters import SETTINGS, Adapter, Recording, Region, gathered, indices

NAME = "czi"
SUFFIXES = (".czi",)
_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
_TYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_LOOPS = "BVHIRTCZ"  # the first five count blocks, views, phases, illuminations and rotations


def _open(path: Path) -> Any:
    return needed("pylibCZIrw.czi", "czi", "CZI files").open_czi(str(path))


def _recordings(path: Path) -> list[Recording]:
    with _open(path) as file:
        box, types = file.total_bounding_box_no_pyramid, set(file.pixel_types.values())
        scenes = file.scenes_bounding_rectangle_no_pyramid
        scenes = scenes or {None: file.total_bounding_rectangle_no_pyramid}
        root = ElementTree.fromstring(file.raw_metadata or "<none/>")
    if len(colours := {name.startswith("Bgr") for name in types}) > 1:
        raise Unsupported("it has both grey and colour channels; export them apart")
    loops = {name: box[name][1] for name in _LOOPS if name in box}
    samples, dtype = (3,) * colours.pop(), np.result_type(*(_TYPES[name] for name in types))
    axes = "".join(name if name in "TCZ" else "P" for name in loops) + "YX" + "S" * len(samples)
    described = _steps(root), _channels(root, loops["C"]), (SETTINGS,)
    return [
        Recording(
            dtype, axes, (*loops.values(), frame.h, frame.w, *samples),
            functools.partial(_read, path, scene, frame, list(loops), dtype), *described,
        )
        for scene, frame in scenes.items()
    ]  # fmt: skip


def _number(element: ElementTree.Element | None, path: str) -> float | None:
    value = 0.0 if element is None else float(element.findtext(path) or 0)
    return value if value > 0 else None


def _steps(root: ElementTree.Element) -> dict[str, tuple[float, str]]:
    metres = {a: _number(root, f".//Scaling/Items/Distance[@Id='{a}']/Value") or 0 for a in "ZYX"}
    seconds = _number(root, ".//Image/Dimensions/T/Positions/Interval/Increment") or 0
    return {axis: (step * 1e6, "µm") for axis, step in metres.items()} | {"T": (seconds, "s")}


def _channels(root: ElementTree.Element, count: int) -> dict[str, Any]:
    """CZI has OME's words."""
    channels = root.findall(".//Information/Image/Dimensions/Channels/Channel")
    if len(channels) != count:
        return {}
    objectives = root.findall(".//Information/Instrument/Objectives/Objective")
    objective = objectives[0] if len(objectives) == 1 else ElementTree.Element("unknown")
    lens = {
        "na": _number(objective, "LensNA"),
        "index": _number(root, ".//Image/ObjectiveSettings/RefractiveIndex"),
        "immersion": objective.findtext("Immersion"),
    }
    lights = [
        {
            "wavelength": _number(channel, "EmissionWavelength"),
            "excitation": _number(channel, "ExcitationWavelength"),
            "mode": channel.findtext("AcquisitionMode"),
        }
        for channel in channels
    ]
    names = [channel.get("Name", "") for channel in channels]
    named = {"channel_names": names} if any(names) else {}
    return named | {"optics": [lens | light for light in lights]}


def _read(
    path: Path, scene: int | None, frame: Any, loops: list[str], dtype: np.dtype, region: Region
) -> np.ndarray:
    rows, columns, *samples = region[len(loops) :]
    corner = frame.x + columns.start, frame.y + rows.start
    window = *corner, columns.stop - columns.start, rows.stop - rows.start
    with _open(path) as file:
        places = (dict(zip(loops, index, strict=True)) for index in indices(region[: len(loops)]))
        planes = (file.read(window, place, scene)[..., ::-1].astype(dtype) for place in places)
        return gathered((plane[(slice(None), slice(None), *samples)] for plane in planes), region)


_adapter = Adapter(NAME, _recordings)
series, header, opened, decode = _adapter.series, _adapter.header, _adapter.opened, _adapter.decode
