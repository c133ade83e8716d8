"""Open a file, and put other values in a dataset's place."""

from pathlib import Path
from typing import Any

import numpy as np

from ....core.extras import needed


def library() -> Any:
    needed("hdf5plugin", "hdf5", "HDF5 files")  # its import brings the detectors' compressions
    return needed("h5py", "hdf5", "HDF5 files")


def open_file(path: Path, mode: str = "r") -> Any:
    """Without HDF5's own locks, which network shares often refuse."""
    return library().File(path, mode, locking=False)


def replace(dataset: Any, values: np.ndarray) -> None:
    """Under all of its names. It is made anew, since its values may lie in other files."""
    file, names, attributes = dataset.file, [], dict(dataset.attrs)

    def note(name: str, link: Any) -> None:
        if isinstance(link, library().HardLink) and file[name] == dataset:
            names.append(name)

    file.visititems_links(note)
    scales = [axis.values() for axis in dataset.dims]
    for axis, attached in zip(dataset.dims, scales, strict=True):
        for scale in attached:
            axis.detach_scale(scale)
    compressed = dataset.id.get_create_plist().get_nfilters() > 0
    chunks = dataset.chunks and tuple(map(min, dataset.chunks, values.shape))
    for name in names:
        del file[name]
    dataset.id.close()  # which frees its room for the new one
    filters = {"compression": "gzip", "shuffle": True} if compressed else {}
    new = file.create_dataset(None, data=values, chunks=chunks, **filters)
    new.attrs.update(
        {name: value for name, value in attributes.items() if name != "DIMENSION_LIST"}
    )
    for name in names:
        file[name] = new
    for axis, attached in zip(new.dims, scales, strict=True):
        for scale in attached:
            axis.attach_scale(scale)
