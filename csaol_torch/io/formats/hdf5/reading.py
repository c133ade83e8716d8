"""Which of a file's datasets are images, and what their axes mean."""

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ... import signals
from ...adapters import Adapter, Recording, Region
from ...names import is_science
from ..npy import guessed_axes
from . import datasets, imaris

NAME = "hdf5"
VOXEL_SIZE, TIME_STEP, NAMES = "element_size_um", "time_step_s", "channel_names"  # attributes
_KEPT = ("the file's other datasets and attributes",)
_AUXILIARY = re.compile("label|white", re.IGNORECASE)  # tomography's flat fields are white
_LEAST_EDGE = 16  # a narrower dataset without named axes is a table
_LETTERS = {a.lower(): a for a in "TCZYXSP"} | {"time": "T", "channel": "C"}


def _recordings(path: Path) -> list[Recording]:
    with datasets.open_file(path) as file:
        if imaris.is_imaris(file):
            found = {"": imaris.recording(path, file, kept=_KEPT)}
        else:
            by_hyperspy = file.attrs.get("file_format") == "HyperSpy"
            found = {
                data.name: Recording(
                    data.dtype, shape=data.shape, read=functools.partial(_read, path, data.name),
                    kept=_KEPT, **(_of_signal(data) if by_hyperspy else _of_dataset(data)),
                )
                for data in (_signals(file) if by_hyperspy else _images(file))
            }  # fmt: skip
    origin = {"original": path.absolute()}
    return [replace(r, metadata=r.metadata | origin | {"dataset": n}) for n, r in found.items()]


def _is_numeric(node: Any) -> bool:
    return isinstance(node, datasets.library().Dataset) and node.dtype.kind in "iufc"


def _signals(file: Any) -> list[Any]:
    found = [group["data"] for group in file["Experiments"].values()]
    return [data for data in found if _is_numeric(data) and data.ndim > 1]


def _of_signal(data: Any) -> dict[str, Any]:
    groups = [data.parent[f"axis-{number}"] for number in range(data.ndim)]
    uneven = [{"axis": group["axis"][()]} if "axis" in group else {} for group in groups]
    entries = zip(groups, uneven, data.shape, strict=True)
    return signals.described([{**group.attrs, **more, "size": n} for group, more, n in entries])


def _images(file: Any) -> list[Any]:
    """Those that are no tables, and by their names no masks, labels or calibration frames.

    If all of them have such names, the names mean something else.
    """
    found = []

    def note(name: str, node: Any) -> None:
        if _is_numeric(node) and 2 <= node.ndim <= 5:
            wide = sorted(node.shape)[-2] >= _LEAST_EDGE or _labelled(node)
            found.extend([node] if wide else [])

    file.visititems(note)
    by_name = [data for data in found if _may_be_an_image(data.name.rpartition("/")[2])]
    return [data for data in by_name if _may_be_an_image(data.name)] or by_name or found


def _may_be_an_image(name: str) -> bool:
    return is_science(name) and not _AUXILIARY.search(name)


def _labelled(data: Any) -> str:
    letters = "".join(_LETTERS.get(axis.label.lower(), "P") for axis in data.dims)
    return letters if "Y" in letters and "X" in letters else ""


def _of_dataset(data: Any) -> dict[str, Any]:
    labelled = _labelled(data)
    axes = labelled or guessed_axes(data.shape, data.dtype)[1]
    sizes = np.ravel(data.attrs.get(VOXEL_SIZE, []))[::-1]
    steps = {axis: (size, "µm") for axis, size in zip("XYZ", sizes, strict=False)}
    steps["T"] = data.attrs.get(TIME_STEP, 0), "s"
    names = [n.decode() if isinstance(n, bytes) else n for n in data.attrs.get(NAMES, [])]
    metadata = {"channel_names": names} if names else {}
    return {"axes": axes, "steps": steps, "metadata": metadata, "guessed": not labelled}


def _read(path: Path, name: str, region: Region) -> np.ndarray:
    with datasets.open_file(path) as file:
        return file[name][region]


adapter = Adapter(NAME, _recordings)
