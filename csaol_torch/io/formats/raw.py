"""A camera's raw values and their colour mosaic, through rawpy."""

from pathlib import Path

import numpy as np

from ...core.extras import needed
from .. import mosaics
from ..adapters import Adapter, Recording

NAME = "raw"
SUFFIXES = (
    ".3fr", ".arw", ".cr2", ".cr3", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"
)  # fmt: skip
ONLY_READ = dict.fromkeys(SUFFIXES, ".tif")
_LOST = ("the preview", "the camera's calibration")


def _recordings(path: Path) -> list[Recording]:
    rawpy = needed("rawpy", "raw", "a camera's raw files")
    with path.open("rb") as stream, rawpy.imread(stream) as file:
        values, letters = file.raw_image_visible.copy(), None
        if values.ndim == 3:
            values = values[..., :3]
        elif file.num_colors > 1:
            edge, colours = len(file.raw_pattern), np.array(list(file.color_desc.decode()))
            letters = mosaics.as_letters(colours[file.raw_colors_visible[:edge, :edge]])
    axes, read = "YXS"[: values.ndim], values.__getitem__
    return [Recording(values.dtype, axes, values.shape, read, lost=_LOST, mosaic=letters)]


_adapter = Adapter(NAME, _recordings)
series, header, decode = _adapter.series, _adapter.header, _adapter.decode
