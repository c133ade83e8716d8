"""Imaris's layout: a padded volume for each level of resolution, time point and channel."""

import functools
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ...adapters import Recording, Region, gathered, indices
from . import datasets

_FULL_SIZE = "DataSet/ResolutionLevel 0"


def is_imaris(file: Any) -> bool:
    return _FULL_SIZE in file


def _text(node: Any, name: str) -> str:
    """Imaris stores each attribute as an array of characters."""
    return np.asarray(node.attrs.get(name, b"")).tobytes().decode("latin-1").strip("\0 ")


def _volume(level: Any, time: int, channel: int) -> Any:
    return level[f"TimePoint {time}/Channel {channel}"]


def _sizes(volume: Any) -> list[int]:
    return [int(_text(volume, f"ImageSize{axis}")) for axis in "ZYX"]


def recording(path: Path, file: Any, **fields: Any) -> Recording:
    level, image = file[_FULL_SIZE], file["DataSetInfo/Image"]
    first, counts = _volume(level, 0, 0), (len(level), len(level["TimePoint 0"]))
    steps = {"T": (_period(file, counts[0]), "s")}
    for axis, number, size in zip("ZYX", (2, 1, 0), _sizes(first), strict=True):
        low, high = (float(_text(image, f"Ext{end}{number}") or 0) for end in ("Min", "Max"))
        steps[axis] = (high - low) / size, _text(image, "Unit") or "µm"
    channels = [file["DataSetInfo"].get(f"Channel {n}", image) for n in range(counts[1])]
    names = [_text(channel, "Name") for channel in channels]
    metadata: dict[str, Any] = {"optics": [_optics(image, channel) for channel in channels]}
    metadata |= {"channel_names": names} if any(names) else {}
    shape, read = (*counts, *_sizes(first)), functools.partial(_read, path)
    return Recording(first["Data"].dtype, "TCZYX", shape, read, steps, metadata, **fields)


def _period(file: Any, count: int) -> float:
    times = file["DataSetInfo"].get("TimeInfo", file)
    ends = [_text(times, f"TimePoint{number}") for number in (1, count)]
    if count < 2 or not all(ends):
        return 0
    first, last = map(datetime.fromisoformat, ends)
    return (last - first).total_seconds() / (count - 1)


def _optics(image: Any, channel: Any) -> dict[str, float | None]:
    def number(node: Any, name: str) -> float | None:
        text = _text(node, name).removesuffix("nm").strip()
        return float(text) or None if text.replace(".", "", 1).isdigit() else None

    return {
        "na": number(image, "NumericalAperture"),
        "wavelength": number(channel, "LSMEmissionWavelength"),
        "excitation": number(channel, "LSMExcitationWavelength"),
    }


def _read(path: Path, region: Region) -> np.ndarray:
    with datasets.open_file(path) as file:
        volumes = (_volume(file[_FULL_SIZE], *index) for index in indices(region[:2]))
        return gathered((volume["Data"][region[2:]] for volume in volumes), region)


def overwrite(file: Any, values: np.ndarray) -> None:
    """Every level, from (T, C, Z, Y, X) values."""
    for level in file["DataSet"].values():
        for index in np.ndindex(values.shape[:2]):
            volume = _volume(level, *index)
            reduced = _reduced(values[index], _sizes(volume))
            margins = np.subtract(volume["Data"].shape, reduced.shape)
            datasets.replace(volume["Data"], np.pad(reduced, [(0, width) for width in margins]))


def _reduced(volume: np.ndarray, sizes: list[int]) -> np.ndarray:
    """The means of blocks, of which there are `sizes` along each axis."""
    means = volume
    for axis, (size, full) in enumerate(zip(sizes, volume.shape, strict=True)):
        if size < full:
            edges = np.arange(size + 1) * full // size
            sums = np.add.reduceat(means, edges[:-1], axis, np.float32)
            means = sums / np.diff(edges).reshape(-1, *[1] * (2 - axis))
    rounds = volume.dtype.kind != "f" and means is not volume
    return (np.rint(means) if rounds else means).astype(volume.dtype)
