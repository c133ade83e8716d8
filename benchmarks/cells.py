"""Deconvolution of made-up stacks beside Richardson-Lucy: its best stop, and 30 steps' time.

No network was trained, and no schedule chosen, on these kinds of specimen.
"""

import statistics
import time

import numpy as np
from common import parser, start, table
from photons import counted, gaussian
from scipy import ndimage, signal
from skimage import restoration

import csaol_torch as cs
from csaol_torch.physics.optics import optical_psf

SHAPE, BACKGROUND = (40, 128, 128), 0.02


def field(shape, width, random):
    smooth = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), width)
    return smooth / smooth.std()


def vesicles(shape, random):
    """Hollow spheres."""
    places, scene = np.indices(shape, np.float32), np.zeros(shape, np.float32)
    for centre in random.uniform(0, shape, (scene.size // 8000, 3)):
        box = tuple(slice(max(0, int(at) - 10), int(at) + 11) for at in centre)
        radii = np.sqrt(sum((axis[box] - at) ** 2 for axis, at in zip(places, centre, strict=True)))
        scene[box] += random.uniform(0.4, 1) * np.exp(-((radii - random.uniform(2, 7)) ** 2) / 2)
    return scene


def mitochondria(shape, random):
    """A net of tubes, where two random fields both vanish."""
    distances = field(shape, 5, random) ** 2 + field(shape, 5, random) ** 2
    return np.exp(-((distances / 0.08) ** 2)) * (1 + 0.2 * field(shape, 10, random)).clip(min=0)


def cytoplasm(shape, random):
    """Grainy bodies with dark nuclei."""
    height = field(shape, 8, random)
    bodies = ((height > 0.2) & (height < 1.4)) * (1 + 0.15 * field(shape, 1.5, random))
    return ndimage.gaussian_filter(bodies, 0.7)


def best_stop(counts, kernel, score, most=200):
    """The highest `score` of any step of Richardson-Lucy. A mirrored border spares it ringing."""
    padded = np.pad(counts, [(size // 2 + 2,) * 2 for size in kernel.shape], "symmetric")
    inside = tuple(slice(size // 2 + 2, -(size // 2 + 2)) for size in kernel.shape)
    estimate, scores = np.ones_like(padded), []
    while len(scores) < most and (len(scores) < 3 or scores[-1] > scores[-3]):
        ratio = padded / (signal.fftconvolve(estimate, kernel, "same") + 1e-12)
        estimate *= signal.fftconvolve(ratio, np.flip(kernel), "same")
        scores.append(score(estimate[inside]))
    return max(scores)


def compared(kind, kernel, peak):
    """Our lead in dB, and our time in units of scikit-image's 30 steps."""
    shape = tuple(size + taps - 1 for size, taps in zip(SHAPE, kernel.shape, strict=True))
    clean, counts = counted(kind(shape, np.random.default_rng(0)) + BACKGROUND, kernel, peak, 0)
    began = time.process_time()
    restoration.richardson_lucy(counts, kernel, 30, clip=False)
    between = time.process_time()
    result = cs.deblur(counts, kernel, noise="poisson-gaussian")
    ratio = (time.process_time() - between) / (between - began)
    theirs = best_stop(counts, kernel, lambda x: cs.psnr(x, clean, peak=peak))
    return cs.psnr(result, clean, peak=peak) - theirs, ratio


def rows():
    confocal = optical_psf(1.2, 520, (0.2, 0.07, 0.07), kind="confocal", pinhole=1).numpy()
    cs.deblur(np.ones((16, 32, 32), np.float32), confocal, noise=(1.0, 0.0))  # compiles
    found = []
    for kind in (vesicles, mitochondria, cytoplasm):
        for blur, kernel, peak in (
            ("Gaussian", gaussian(2.5, 1.5, 1.5), 500),
            ("confocal", confocal, 50),
        ):
            found.append(compared(kind, kernel, peak))
            yield kind.__name__, blur, peak, *found[-1]
    yield "mean", "", "", *map(statistics.mean, zip(*found, strict=True))


if __name__ == "__main__":
    start(parser(__doc__, data=False))
    table(
        ["specimen", "blur", "photons", "lead in dB", "time over 30 steps'"],
        ((*case, f"{lead:+.2f}", f"{ratio:.1f}") for *case, lead, ratio in rows()),
    )
