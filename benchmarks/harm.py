"""How often `denoise` with no options makes a picture worse, and whether it then says why.

The pictures are made up or come with scikit-image. A loss is the rise of the squared error, in dB.
Both errors include that of rounding to 256 levels, so that a clean picture's loss is finite.
"""

from collections.abc import Callable
from typing import NamedTuple

import harm_pictures as pictures
import numpy as np
from common import parser, start, table
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.data.sensors import log_uniform
from csaol_torch.noise import doubts

HARM = 0.5  # dB
SIGMAS = (0, 1, 2, 3, 5, 10, 25, 50)
BACKGROUNDS = (0.5, 1, 1.5, 2, 3)  # counts
GRAVE, GOOD = 3, 1  # dB: a grave loss, and a gain that deserves no warning
# The warnings that name the true cause of a loss.
GRAIN = doubts.BY_CAUSE["texture"], doubts.BY_CAUSE["grain"]
PATTERN = doubts.BY_CAUSE["pattern"], doubts.LINES
POINTS = (doubts.BY_CAUSE["points"],)


def gaussian(clean, number, random):
    """Each level in turn. One picture in four is then saved in eight bits, if it fits them."""
    noisy = clean + SIGMAS[number % len(SIGMAS)] * random.standard_normal(clean.shape)
    saved = random.random() < 0.25 and clean.max() <= 255 and (noisy != clean).any()
    return (noisy.round().clip(0, 255) if saved else noisy), clean


def counts(clean, number, random):
    """A mean of 0.02 to 300 photons."""
    clean = clean * log_uniform(random, 0.02, 300) / clean.mean()
    return random.poisson(clean).astype(float), clean


class Kind(NamedTuple):
    picture: Callable
    noise: Callable
    count: int
    causes: tuple[str, ...]


KINDS = {
    "photographs": Kind(pictures.photograph, gaussian, 16, GRAIN),
    "colour photographs": Kind(pictures.colour, gaussian, 8, GRAIN),
    "textures": Kind(pictures.texture, gaussian, 16, GRAIN),
    "fractals": Kind(pictures.fractal, gaussian, 8, GRAIN),
    "grain": Kind(pictures.grain, gaussian, 8, GRAIN),
    "smooth fields": Kind(pictures.smooth, gaussian, 8, GRAIN),
    "text": Kind(pictures.text, gaussian, 16, PATTERN),
    "halftones": Kind(pictures.halftone, gaussian, 16, PATTERN),
    "dithered": Kind(pictures.dithered, gaussian, 16, PATTERN),
    "masks": Kind(pictures.mask, gaussian, 16, PATTERN),
    "lines": Kind(pictures.lines, gaussian, 8, PATTERN),
    "charts and codes": Kind(pictures.chart, gaussian, 16, PATTERN),
    "points": Kind(pictures.points, gaussian, 16, POINTS),
    "stars": Kind(pictures.stars, gaussian, 16, POINTS),
    "counts of blobs": Kind(pictures.blobs, counts, 12, PATTERN),
    "counts of photographs": Kind(pictures.photograph, counts, 8, GRAIN),
    "counts of points": Kind(pictures.points, counts, 6, POINTS),
    "counts of stars": Kind(pictures.stars, counts, 6, POINTS),
}


def problems(name, seed):
    """Pairs of a noisy picture and the clean one."""
    kind = KINDS[name]
    for number in range(kind.count):
        random = np.random.default_rng([seed, number, *name.encode()])
        yield kind.noise(kind.picture(random), number, random)


def loss(result, noisy, clean):
    rounding = (min(np.ptp(clean), 255) / 255) ** 2 / 12
    after, before = (np.square(image - clean).mean() + rounding for image in (result, noisy))
    return 10 * np.log10(after / before)


def outcome(noisy, clean, causes):
    """The loss, whether there was a warning, and whether one named its cause."""
    report = cs.denoise_with_report(noisy.astype(np.float32))
    named = any(cause in warning for cause in causes for warning in report.warnings)
    return loss(report.image.numpy(), noisy, clean), bool(report.warnings), named


def summary(name, outcomes):
    losses, warned, named = map(np.array, zip(*outcomes, strict=True))
    worse, good = losses > HARM, losses < -GOOD
    gains = f"{-losses.max():+.2f}", f"{-losses.mean():+.2f}"
    harmed = worse.sum(), (worse & ~named).sum(), (losses > GRAVE).sum()
    return name, len(losses), *harmed, *gains, f"{warned[good].sum()} of {good.sum()}"


def harm_rows(seeds):
    everything = []
    for name, kind in KINDS.items():
        outcomes = [outcome(*pair, kind.causes) for seed in seeds for pair in problems(name, seed)]
        everything += outcomes
        yield summary(name, outcomes)
    yield summary("all", everything)


def flux_rows(seed):
    """The share of a background's flux that is kept, two pixels or more from bright blobs."""
    for background in BACKGROUNDS:
        shares = []
        for number in range(4):
            random = np.random.default_rng([seed, number])
            picture = pictures.blobs(random)
            noisy = random.poisson(picture * background / picture.min()).astype(np.float32)
            dim = ndimage.binary_erosion(picture == picture.min(), iterations=2)
            shares.append(cs.denoise_with_report(noisy).image.numpy()[dim].mean() / background)
        yield background, f"{min(shares):.3f}", f"{max(shares):.3f}"


if __name__ == "__main__":
    options = parser(__doc__, data=False)
    tuned = "1 to 15, and from 100, were seen in tuning"
    options.add_argument("--seed", type=int, nargs="+", default=[1], help=tuned)
    seeds = start(options).seed
    header = ["kind", "pictures", f"lose over {HARM} dB", "of those, with no true warning"]
    header += [
        f"lose over {GRAVE} dB",
        "least gain",
        "mean gain",
        f"warned, of gains over {GOOD} dB",
    ]
    table(header, harm_rows(seeds))
    table(["background in counts", "least share of its flux", "greatest"], flux_rows(seeds[0]))
