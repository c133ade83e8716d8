"""Gatan's DigitalMicrograph files, through RosettaSciIO."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from .. import signals
from ..adapters import SETTINGS, Adapter, Recording, Region

NAME = "dm"
SUFFIXES = (".dm3", ".dm4")


def _recordings(path: Path) -> list[Recording]:
    reader = needed("rsciio.digitalmicrograph", "dm", "DM3 and DM4 files").file_reader
    found = reader(str(path), lazy=True)
    others = [each for each in found if not _is_image(each["data"])]
    lost = SETTINGS, *(f"its plot “{each['metadata']['General']['title']}”" for each in others)
    return [
        Recording(
            data.dtype, shape=data.shape, read=functools.partial(_read, data), lost=lost,
            **signals.described(sorted(each["axes"], key=lambda axis: axis["index_in_array"])),
        )
        for each in found
        if _is_image(data := each["data"])
    ]  # fmt: skip


def _is_image(data: Any) -> bool:
    return sum(size > 1 for size in data.shape) > 1 and data.dtype.kind in "iufc"


def _read(data: Any, region: Region) -> np.ndarray:
    return np.array(data[region])


_adapter = Adapter(NAME, _recordings)
series, header, opened, decode = _adapter.series, _adapter.header, _adapter.opened, _adapter.decode
