"""Small movies with a known truth."""

import numpy as np
import torch
from scipy import ndimage
from skimage import data

import csaol_torch as cs


def filmed(path, size=(64, 72), picture=None, corner=(130, 220)):
    """(T, Y, X). The scene moves by each (2,) shift or (2, Y, X) field of `path`."""
    picture = data.camera() if picture is None else picture
    top, left = corner[0] - 50, corner[1] - 50
    around = picture[top : top + size[0] + 100, left : left + size[1] + 100].astype(float)
    grid = np.indices(size) + 50.0
    moves = [np.reshape(each, (2, 1, 1)) if np.ndim(each) == 1 else each for each in path]
    frames = [ndimage.map_coordinates(around, grid - move, mode="mirror") for move in moves]
    return torch.from_numpy(np.stack(frames)).float()


def drift(count, speed=(1.3, -0.7)):
    return np.arange(count)[:, None] * np.array(speed)


def frame_by_frame(noisy, *arguments):
    return cs.denoise(noisy, *arguments, axes="PYX")


def step(report, name):
    """What the report says of a correction, or None."""
    found = [each for each in report.plans[0].facts()["corrections"] if each["name"] == name]
    return found[0] if found else None


def gain(result, noisy, clean):
    """In dB."""
    return 10 * np.log10(np.mean((noisy - clean) ** 2) / np.mean((result - clean) ** 2))
