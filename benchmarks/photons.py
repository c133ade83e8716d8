"""Deconvolution of photon counts beside Richardson-Lucy, and undersampled MRI beside TV.

Richardson-Lucy stops at its best iteration for each image, and TV gets its best weight.
"""

import statistics

import numpy as np
import peers
import torch
from common import images, parser, start, table, timed
from scipy import ndimage, signal

import csaol_torch as cs

PEAKS = (5, 50, 500)


def gaussian(*widths):
    point = np.zeros([2 * int(3 * width) + 1 for width in widths], np.float32)
    point[tuple(size // 2 for size in point.shape)] = 1
    kernel = ndimage.gaussian_filter(point, widths, mode="constant")
    return kernel / kernel.sum()


def counted(scene, kernel, peak, seed):
    """The part of a scene that a frame sees whole, and its counts."""
    scene = np.asarray(scene, np.float32) * peak / float(scene.max())
    means = signal.convolve(scene, kernel, "valid").clip(min=0)
    frame = tuple(slice(k // 2, k // 2 + n) for k, n in zip(kernel.shape, means.shape, strict=True))
    return scene[frame], np.random.default_rng(seed).poisson(means).astype(np.float32)


def deconvolution(scenes, kernel, peak):
    """Our mean PSNR and seconds, and Richardson-Lucy's PSNR."""
    rows = []
    for seed, scene in enumerate(scenes):
        clean, counts = counted(scene, kernel, peak, seed)
        result, time = timed(lambda y=counts: cs.deblur(y, kernel, noise="poisson-gaussian"))
        best = peers.best_richardson_lucy(
            counts, kernel, lambda x, c=clean: cs.psnr(x, c, peak=peak)
        )
        rows.append((cs.psnr(result, clean, peak=peak), time, best))
    return map(statistics.mean, zip(*rows, strict=True))


def columns(size, seed):
    """A quarter of k-space: the middle 8%, and others at random."""
    priority = torch.rand(size, generator=torch.Generator().manual_seed(seed))
    priority[(torch.arange(size) - size // 2).abs() <= 0.04 * size] = 2
    return priority >= priority.topk(size // 4).values[-1]


def mri(slices, sigma=2.0):
    rows = []
    for seed, clean in enumerate(slices):
        physics = cs.CartesianMRI(columns(clean.shape[-1], seed), real=True)
        generator = torch.Generator().manual_seed(seed)
        noise = torch.view_as_complex(torch.randn(*clean.shape, 2, generator=generator))
        y = physics.A(clean) + sigma * noise * physics.mask
        result, time = timed(lambda y=y, physics=physics: cs.reconstruct(y, physics, sigma))
        found = [peers.reconstruct_tv(y, physics, weight) for weight in (0.05, 0.1, 0.2, 0.4, 0.8)]
        rows.append((cs.psnr(result, clean), time, max(cs.psnr(x, clean) for x in found)))
    return map(statistics.mean, zip(*rows, strict=True))


def rows(data):
    pictures = [image[0] for image in images(data / "Set12")[:7]]
    brain = cs.read_image(data / "mni152_t1.nii.gz")[0]
    brain = brain.permute(*(brain.shape.index(size) for size in (197, 233, 189)))
    tasks = {"2-D": (pictures, gaussian(1.6, 1.6))}
    tasks["3-D"] = [brain[98:162, 84:148, 60:124]], gaussian(2, 1.2, 1.2)
    for name, task in tasks.items():
        for peak in PEAKS:
            yield f"{name}, {peak} photons", "Richardson-Lucy", *deconvolution(*task, peak)
    yield "fourfold MRI", "TV", *mri([brain[..., index] for index in (70, 90, 110)])


if __name__ == "__main__":
    table(
        ["task", "dB", "seconds", "peer", "its dB", "lead"],
        (
            (task, f"{ours:.2f}", f"{time:.1f}", peer, f"{theirs:.2f}", f"{ours - theirs:+.2f}")
            for task, peer, ours, time, theirs in rows(start(parser(__doc__)).data)
        ),
    )
