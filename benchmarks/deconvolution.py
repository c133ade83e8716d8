"""`deblur` with no options on real noise, on data with defects, and in tiles.

Each picture of FMD is blurred, and gets back the noise of its own exposure.
"""

import statistics
import warnings

import dask.array as da
import torch
from common import images, parser, start, table
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.io.images import image_files

PSF = torch.outer(*[torch.exp(-0.5 * (torch.arange(-5.0, 6) / 1.5) ** 2)] * 2)
PSF /= PSF.sum()
MIDDLE = slice(128, 384), slice(128, 384)
HOT = 3000.0


def problems(data):
    names = [path.name.split("_")[0] for path in image_files(data / "FMD/noisy")]
    pairs = zip(images(data / "FMD/noisy"), images(data / "FMD/clean"), strict=True)
    for name, (noisy, clean) in zip(names, pairs, strict=True):
        blurred = torch.from_numpy(ndimage.convolve(clean[0].numpy(), PSF.numpy()))
        yield name, (blurred + noisy[0] - clean[0])[MIDDLE], clean[0][MIDDLE]


def gain(result, other, clean, where=...):
    ours, theirs = ((torch.as_tensor(x) - clean)[where].square().mean() for x in (result, other))
    return float(10 * torch.log10(theirs / ours))


def defects(image):
    """Each kind's name, the damaged image, and where it is intact."""
    rows, columns = torch.meshgrid(*map(torch.arange, image.shape), indexing="ij")
    draws = torch.rand(image.shape, generator=torch.Generator().manual_seed(0))
    clusters = (draws < 3e-4) | (draws < 3e-4).roll(1, 0)
    for name, damaged, value in (
        ("zero fill", columns < 0.3 * rows + 20, 0.0),
        ("5% NaN", draws < 0.05, torch.nan),
        ("hot pixels", draws < 2e-3, HOT),
        ("2×2 hot clusters", clusters | clusters.roll(1, 1), HOT),
    ):
        yield name, torch.where(damaged, value, image), ~damaged


def scores(image, clean):
    result = cs.deblur(image, PSF)
    white = cs.deblur(image, PSF, float(cs.estimate_noise(image)))
    found = {"no options": gain(result, image, clean), "as white noise": gain(white, image, clean)}
    for name, damaged, intact in defects(image):
        found[name] = gain(cs.deblur(damaged, PSF), result, clean, intact)
    chunked = cs.deblur(da.from_array(image.numpy(), 128), PSF).compute()
    return found | {"on Dask": 10 ** (-gain(chunked, clean, result) / 20)}


def main():
    warnings.simplefilter("ignore", cs.NoiseWarning)
    kinds = {}
    for name, image, clean in problems(start(parser(__doc__)).data):
        kinds.setdefault(name, []).append(scores(image, clean))

    def cell(values, key):
        if key == "on Dask":
            return f"{max(values):.3f}"
        return f"{statistics.mean(values):+.2f} ({min(values):+.2f})"

    keys = next(iter(kinds.values()))[0]
    rows = ([key, *(cell([s[key] for s in own], key) for own in kinds.values())] for key in keys)
    table(["", *kinds], rows)


if __name__ == "__main__":
    main()
