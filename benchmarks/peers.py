"""Other methods of restoration, as functions of a (C, *spatial) tensor in grey levels 0 to 255."""

import numpy as np
import torch
from scipy.fft import next_fast_len
from skimage import restoration
from torch import nn

import csaol_torch as cs
from csaol_torch.core import cosines


def bm3d(noisy, sigma):
    import bm3d as package

    profile = package.BM3DProfile()
    profile.num_threads = torch.get_num_threads()
    if len(noisy) == 3:
        result = package.bm3d_rgb(noisy.permute(1, 2, 0).numpy() / 255, sigma / 255, profile)
        return torch.from_numpy(result).permute(2, 0, 1) * 255
    return torch.from_numpy(package.bm3d(noisy[0].numpy() / 255, sigma / 255, profile))[None] * 255


def bm3d_informed(noisy, clean, setting):
    """Variance-stabilised as in `denoise`, in opponent colours, with the true noise spectrum."""
    import bm3d as package

    vars(np).setdefault("trapz", np.trapezoid)  # bm4d calls it by the name that NumPy has dropped
    profile = package.BM3DProfile()
    profile.num_threads = torch.get_num_threads()
    noise, basis = cs.fit_noise(noisy), cosines.basis(len(noisy))
    y, x = (torch.tensordot(basis, noise.stabilize(image).double(), 1) for image in (noisy, clean))
    spectrum = cosines.spectrum_of(y - x - (y - x).mean((1, 2), keepdim=True), 2)
    power = cosines.on_fourier_grid(spectrum, y.shape[1:]) * y[0].numel() * setting**2
    scale = float(y[0].max() - y[0].min())
    arrays = (part.permute(1, 2, 0).squeeze(2).numpy() for part in (y / scale, power / scale**2))
    result = torch.from_numpy(package.bm3d(*arrays, profile)).reshape(*y.shape[1:], -1) * scale
    return noise.invert((result.double() @ basis).permute(2, 0, 1)).float()


def bm4d(noisy, sigma):
    import bm4d as package

    profile = package.BM4DProfile()
    profile.num_threads = torch.get_num_threads()
    return torch.from_numpy(package.bm4d(noisy[0].numpy() / 255, sigma / 255, profile))[None] * 255


def total_variation(noisy, weight):
    return torch.from_numpy(restoration.denoise_tv_chambolle(noisy[0].numpy(), weight=weight))[None]


def non_local_means(noisy, sigma, cutoff):
    options = {"h": cutoff * sigma, "sigma": sigma, "preserve_range": True}
    if len(noisy) == 1:
        return torch.from_numpy(restoration.denoise_nl_means(noisy[0].numpy(), 5, 6, **options))[
            None
        ]
    return torch.from_numpy(
        restoration.denoise_nl_means(noisy.numpy(), 5, 6, channel_axis=0, **options)
    )


def dncnn(channels=1):
    """DnCNN, of 17 layers or for colour 20, with batch norm folded in. It is only timed."""
    widths = [channels, *[64] * (16 if channels == 1 else 19), channels]
    layers = []
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1]).eval().to(memory_format=torch.channels_last)


def biharmonic(image, known):
    return torch.from_numpy(restoration.inpaint_biharmonic(image[0].numpy(), ~known.numpy()))[None]


def deblur_tv(image, kernel, weight, iterations=100):
    """Isotropic TV by ADMM, with the border unknown (Almeida and Figueiredo, 2013)."""
    edge, (height, width) = len(kernel) // 2, image.shape[1:]
    size = [next_fast_len(n + 2 * edge, real=True) for n in (height, width)]
    margins = edge, size[1] - width - edge, edge, size[0] - height - edge
    data, seen = (nn.functional.pad(t, margins) for t in (image, torch.ones_like(image)))
    taps = torch.zeros(3, *size)  # the blur and the two differences
    taps[0, : len(kernel), : len(kernel)] = kernel / kernel.sum()
    taps[0] = taps[0].roll((-edge, -edge), (0, 1))
    taps[1:, 0, 0], taps[1, 1, 0], taps[2, 0, 1] = 1, -1, -1
    spectra, rho = (
        torch.fft.rfft2(taps),
        torch.tensor([0.2, weight / 20, weight / 20])[:, None, None],
    )
    solution = rho * spectra.conj() / (rho * spectra.abs().square()).sum(0)
    x, multipliers = torch.fft.rfft2(nn.functional.pad(image, margins, "replicate")), 0
    for _ in range(iterations):
        v = torch.fft.irfft2(spectra * x, size) + multipliers
        kept = (1 - weight / rho[1] / torch.hypot(v[1], v[2])).clamp(min=0)
        split = torch.cat([(data + rho[0] * v[0]) / (seen + rho[0]), kept * v[1:]])
        multipliers = v - split
        x = (solution * torch.fft.rfft2(split - multipliers)).sum(0, keepdim=True)
    return torch.fft.irfft2(x, size)[:, edge : edge + height, edge : edge + width]


def best_richardson_lucy(counts, kernel, score):
    """The highest `score` over the numbers of iterations. A mirrored border spares it ringing."""
    edge = max(kernel.shape)
    padded, inside = np.pad(counts, edge, "symmetric"), (slice(edge, -edge),) * counts.ndim
    scores = []
    for count in (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 50, 70, 100):
        scores.append(score(restoration.richardson_lucy(padded, kernel, count, clip=False)[inside]))
        if scores[-1] < max(scores):
            break
    return max(scores)


def reconstruct_tv(y, physics, weight, iterations=600, start=None, gain=1):
    """Isotropic TV by the primal-dual method, for real pictures and ‖A‖² = `gain`."""
    x = physics.A_adjoint(y) if start is None else start
    dual = x.new_zeros(2, *x.shape)
    for _ in range(iterations):
        divergence = sum(part - part.roll(1, axis) for axis, part in enumerate(dual, -2))
        x, before = x - physics.A_adjoint(physics.A(x) - y) / gain + divergence, x
        ahead = 2 * x - before
        dual = dual + 0.06 * torch.stack([ahead.roll(-1, axis) - ahead for axis in (-2, -1)])
        dual = dual / (torch.hypot(*dual) / weight).clamp(min=1)
    return x
