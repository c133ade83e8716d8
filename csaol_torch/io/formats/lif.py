"""Leica's LIF, through liffile."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..adapters import SETTINGS, Adapter, Recording, Region, gathered, indices, step_of

NAME = "lif"
SUFFIXES = (".lif",)
_LETTERS = {letter: letter for letter in "TZCYXS"} | {"λ": "C", "Λ": "C"}
_IMMERSIONS = {"OIL": "Oil", "GLYC": "Glycerol", "WATER": "Water", "DRY": "Air"}


def _open(path: Path) -> Any:
    return needed("liffile", "lif", "LIF files").LifFile(path)


def _recordings(path: Path) -> list[Recording]:
    with _open(path) as file:
        pictures = {n: each for n, each in enumerate(file.images) if not each.is_flim}
        lost = (SETTINGS, *["the raw FLIM data"] * (len(pictures) < len(file.images)))
        return [_recording(path, number, image, lost) for number, image in pictures.items()]


def _recording(path: Path, number: int, image: Any, lost: tuple[str, ...]) -> Recording:
    if (
        image.memory_block.offset + image.nbytes > path.stat().st_size
        or not image.memory_block.size
    ):
        raise ValueError(f"the values of {image.name} are missing")
    axes = "".join(_LETTERS.get(name[0], "P") for name in image.dims)
    steps = {a: (step_of(image.coords[a]) * 1e6, "µm") for a in "ZYX" if a in image.coords}
    steps["T"] = step_of(image.coords.get("T", [0])), "s"
    metadata = _channels(image.attrs.get("HardwareSetting", {}), image.sizes.get("C", 1))
    read = functools.partial(_read, path, number)
    return Recording(image.dtype, axes, image.shape, read, steps, metadata, lost)


def _channels(hardware: dict[str, Any], count: int) -> dict[str, Any]:
    """The optics. A confocal's bands are known if each channel has a detector of its own."""
    confocal = hardware.get("ATLConfocalSettingDefinition", {})
    settings = confocal or hardware.get("ATLCameraSettingDefinition", {})
    mode = "STED" if confocal.get("IsSTEDActive") else "LaserScanningConfocalMicroscopy"
    lens = {
        "na": settings.get("NumericalAperture") or None,
        "index": settings.get("RefractionIndex") or None,
        "immersion": _IMMERSIONS.get(str(settings.get("Immersion")).upper()),
        "mode": mode if confocal else None,
    }
    active = [d["Channel"] for d in _listed(confocal, "DetectorList", "Detector") if d["IsActive"]]
    bands = [b for b in _listed(confocal, "Spectro", "MultiBand") if b["Channel"] in active]
    if len(bands) != count or "LDM_Block_Sequential" in hardware:
        return {"optics": [lens] * count}
    middles = [(band["LeftWorld"] + band["RightWorld"]) / 2 for band in bands]
    return {
        "optics": [lens | {"wavelength": middle} for middle in middles],
        "channel_names": [band.get("DyeName") or band["ChannelName"] for band in bands],
    }


def _listed(settings: dict[str, Any], group: str, name: str) -> list[dict[str, Any]]:
    found = (settings.get(group) or {}).get(name, [])
    return found if isinstance(found, list) else [found]


def _read(path: Path, number: int, region: Region) -> np.ndarray:
    with _open(path) as file:
        image = file.images[number]
        outer = max(0, image.ndim - 2 - (image.dims[-1] == "S"))
        places = (dict(zip(image.dims, index, strict=False)) for index in indices(region[:outer]))
        return gathered((image.frame(**place)[region[outer:]] for place in places), region)


_adapter = Adapter(NAME, _recordings)
series, header, opened, decode = _adapter.series, _adapter.header, _adapter.opened, _adapter.decode
