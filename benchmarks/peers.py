"""Other denoisers, as functions of a (C, *spatial) tensor in grey levels 0 to 255."""

import torch
from skimage import restoration
from torch import nn


def bm3d(noisy, sigma):
    import bm3d as package

    profile = package.BM3DProfile()
    profile.num_threads = torch.get_num_threads()
    if len(noisy) == 3:
        result = package.bm3d_rgb(noisy.permute(1, 2, 0).numpy() / 255, sigma / 255, profile)
        return torch.from_numpy(result).permute(2, 0, 1) * 255
    return torch.from_numpy(package.bm3d(noisy[0].numpy() / 255, sigma / 255, profile))[None] * 255


def bm4d(noisy, sigma):
    import bm4d as package

    profile = package.BM4DProfile()
    profile.num_threads = torch.get_num_threads()
    return torch.from_numpy(package.bm4d(noisy[0].numpy() / 255, sigma / 255, profile))[None] * 255


def total_variation(noisy, weight):
    return torch.from_numpy(restoration.denoise_tv_chambolle(noisy[0].numpy(), weight=weight))[None]


def non_local_means(noisy, sigma, cutoff):
    result = restoration.denoise_nl_means(
        noisy[0].numpy(), 5, 6, h=cutoff * sigma, sigma=sigma, preserve_range=True
    )
    return torch.from_numpy(result)[None]


def dncnn():
    """The 17-layer DnCNN with batch norm folded in. Its weights are random: it is only timed."""
    widths = [1, *[64] * 16, 1]
    layers = []
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1]).eval().to(memory_format=torch.channels_last)
