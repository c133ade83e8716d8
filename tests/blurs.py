"""Blurred scenes, and the score of their restoration."""

import numpy as np
import torch
from scipy import ndimage


def gaussian(*widths, size=11):
    point = np.zeros([size] * len(widths))
    point[(size // 2,) * len(widths)] = 1
    return ndimage.gaussian_filter(point, widths, mode="constant").astype("f4")


def blurred(scene, kernel):
    return torch.from_numpy(ndimage.convolve(np.asarray(scene), kernel / kernel.sum()))


def gain(result, given, clean, where=...):
    """In dB."""
    before, after = ((torch.as_tensor(x) - clean)[where].square().mean() for x in (given, result))
    return float(10 * torch.log10(before / after))
