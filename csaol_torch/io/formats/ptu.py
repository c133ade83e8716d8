"""PicoQuant's photon records as lifetime images, through ptufile."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..adapters import SETTINGS, Adapter, Recording, Region, bin_names, step_of

NAME = "ptu"
SUFFIXES = (".ptu",)
_RECORD_BYTES = 4


def _open(path: Path) -> Any:
    return needed("ptufile", "flim", "PTU files").PtuFile(path)


def _recordings(path: Path) -> list[Recording]:
    with _open(path) as file:
        records = file.tags.get("TTResult_NumberOfRecords", 0)
        if file.record_offset + _RECORD_BYTES * records > path.stat().st_size:
            raise ValueError("it has fewer records than it states")
        if not (file.is_image and file.is_t3):
            return []
        places = file.coords
        steps = {axis: (step_of(places[axis]) * 1e6, "µm") for axis in "YX" if axis in places}
        steps["T"] = file.frame_time, "s"
        bins = bin_names(places["H"] * 1e9, "ns") if len(places["H"]) > 1 else {}
        read = functools.partial(_read, path)
        return [Recording(np.uint16, "TYXCC", file.shape, read, steps, bins, (SETTINGS,))]


def _read(path: Path, region: Region) -> np.ndarray:
    with _open(path) as file:
        return file.decode_image(region)


_adapter = Adapter(NAME, _recordings)
series, header, opened, decode = _adapter.series, _adapter.header, _adapter.opened, _adapter.decode
