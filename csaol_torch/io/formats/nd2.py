"""Nikon's ND2, through nd2."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..adapters import SETTINGS, Adapter, Recording, Region, gathered, indices

NAME = "nd2"
SUFFIXES = (".nd2",)
_MODES = {  # in OME's words; the first that a channel has counts
    "multiPhoton": "MultiPhotonMicroscopy",
    "laserScanConfocal": "LaserScanningConfocalMicroscopy",
    "spinningDiskConfocal": "SpinningDiskConfocal",
    "sweptFieldConfocalSlit": "SweptFieldConfocal",
    "sweptFieldConfocalPinhole": "SweptFieldConfocal",
    "SIM": "StructuredIllumination",
    "TIRF": "TIRF",
    "brightfield": "BrightField",
}


def _open(path: Path) -> Any:
    return needed("nd2", "nd2", "ND2 files").ND2File(path)


def _recordings(path: Path) -> list[Recording]:
    with _open(path) as file:
        channels = [] if file.is_legacy else file.metadata.channels or []
        metadata: dict[str, Any] = {"optics": [_optics(each) for each in channels] or [{}]}
        if channels:
            metadata["channel_names"] = [each.channel.name for each in channels]
        calibrated = channels[0].volume.axesCalibrated if channels else [True] * 3
        sizes = zip("XYZ", file.voxel_size(), calibrated, strict=True)
        steps = {axis: (step, "µm") for axis, step, known in sizes if known}
        steps["T"] = _period(file), "ms"
        axes = "".join(name if name in tuple("TZCYXS") else "P" for name in file.sizes)
        read = functools.partial(_read, path)
        return [Recording(file.dtype, axes, file.shape, read, steps, metadata, (SETTINGS,))]


def _period(file: Any) -> float:
    """As it was set, or else as it came out."""
    for loop in file.experiment:
        if loop.type == "TimeLoop" and loop.parameters.periodMs:
            return loop.parameters.periodMs
    if file.is_legacy or (count := file.sizes.get("T", 1)) < 2:
        return 0
    times = [each["T"] for each in file.loop_indices]
    ends = [file.frame_metadata(times.index(n)).channels[0].time for n in (0, count - 1)]
    return (ends[1].relativeTimeMs - ends[0].relativeTimeMs) / (count - 1)


def _optics(channel: Any) -> dict[str, Any]:
    microscope = channel.microscope
    stated = {
        "na": microscope.objectiveNumericalAperture,
        "index": microscope.immersionRefractiveIndex,
        "wavelength": channel.channel.emissionLambdaNm,
        "excitation": channel.channel.excitationLambdaNm,
    }
    mode = next((word for flag, word in _MODES.items() if flag in microscope.modalityFlags), None)
    known = {name: value if value and value > 0 else None for name, value in stated.items()}
    return known | {"immersion": None, "mode": mode}


def _read(path: Path, region: Region) -> np.ndarray:
    with _open(path) as file:
        loops = sum(name not in tuple("CYXS") for name in file.sizes)
        outer, inner = file.shape[:loops], file.shape[loops:]
        numbers = (
            np.ravel_multi_index((0, *index), (1, *outer)) for index in indices(region[:loops])
        )
        return gathered(
            (file.read_frame(n).reshape(inner)[region[loops:]] for n in numbers), region
        )


_adapter = Adapter(NAME, _recordings)
series, header, opened, decode = _adapter.series, _adapter.header, _adapter.opened, _adapter.decode
