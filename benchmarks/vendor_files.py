"""Real files of microscope makers through `csaol denoise`, beside what their own libraries read."""

import math
import tempfile
from pathlib import Path

import liffile
import nd2
import numpy as np
from common import parser, start, table, timed
from rsciio import digitalmicrograph, hspy

import csaol_torch as cs
from csaol_torch import cli

MICROMETRES = {"µm": 1, "nm": 1e-3}


def of_nd2(path):
    with nd2.ND2File(path) as file:
        yield dict(file.sizes), dict(zip("XYZ", file.voxel_size(), strict=True)), file.asarray()


def of_lif(path):
    with liffile.LifFile(path) as file:
        for image in file.images:
            steps = {a: 1e6 * np.diff(image.coords[a])[0] for a in "ZYX" if a in image.coords}
            yield image.sizes, steps, image.asarray()


def of_signals(path):
    for signal in (hspy if path.suffix == ".hspy" else digitalmicrograph).file_reader(str(path)):
        axes = {{"x": "X", "y": "Y"}.get(axis["name"], "C"): axis for axis in signal["axes"]}
        if len(axes) > 1:
            steps = {a: axes[a]["scale"] * MICROMETRES[axes[a]["units"]] for a in "YX"}
            yield {a: axis["size"] for a, axis in axes.items()}, steps, signal["data"]


def rows(folder, out):
    for path in sorted(folder.iterdir()):
        result = out / (path.name if path.suffix == ".hspy" else f"{path.stem}.ome.tif")
        flags = ["denoise", str(path), "--out", str(result), "--quiet"]
        status, seconds = timed(lambda flags=flags: cli.main(flags))
        assert not status, path
        theirs = {".nd2": of_nd2, ".lif": of_lif}.get(path.suffix, of_signals)(path)
        for image, (sizes, steps, values) in zip(cs.open_series(result), theirs, strict=True):
            ours = {a: n for a, n in zip(image.axes, image.shape, strict=True) if n > 1}
            found = image.info.micrometres
            alike = found.keys() == steps.keys() and ours == sizes
            alike = alike and all(math.isclose(found[a], steps[a], rel_tol=1e-6) for a in steps)
            flux = float(image.read().double().sum()) / values.sum(dtype=np.float64)
            yield path.name, image.axes, "yes" if alike else "NO", f"{flux:.4f}", f"{seconds:.1f}"


if __name__ == "__main__":
    data = start(parser(__doc__)).data
    with tempfile.TemporaryDirectory() as name:
        found = list(rows(data / "vendor", Path(name)))
    table(["file", "axes", "its library's sizes and steps", "flux kept", "seconds a file"], found)
