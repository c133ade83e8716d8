"""How often `denoise` with no options makes a picture worse, and whether it then says why.

The pictures are made up or come with scikit-image. A loss is the rise of the squared error, in dB.
Both errors include that of rounding to 256 levels, so that a clean picture's loss is finite.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import harm_pictures as pictures
import numpy as np
from common import parser, start, table
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.noise.sensors import log_uniform

HARM = 0.5  # dB
SIGMAS = (0, 1, 2, 3, 5, 10, 25, 50)
BACKGROUNDS = (0.5, 1, 1.5, 2, 3)  # counts
# What a warning has to speak of, to name the true cause of a loss.
GRAIN, PATTERN = "grain|texture", "pattern|thin lines|fine detail"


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
    cause: str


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
    "points": Kind(pictures.points, gaussian, 16, "points"),
    "stars": Kind(pictures.stars, gaussian, 16, "points"),
    "counts of blobs": Kind(pictures.blobs, counts, 12, PATTERN),
    "counts of photographs": Kind(pictures.photograph, counts, 8, GRAIN),
    "counts of points": Kind(pictures.points, counts, 6, "points"),
    "counts of stars": Kind(pictures.stars, counts, 6, "points"),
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


def outcome(noisy, clean, cause):
    """The loss, and whether a warning named its cause."""
    report = cs.denoise_with_report(noisy.astype(np.float32))
    named = any(re.search(cause, warning) for warning in report.warnings)
    return loss(report.image.numpy(), noisy, clean), named


def summary(name, outcomes):
    losses, named = map(np.array, zip(*outcomes, strict=True))
    worse = losses > HARM
    gains = f"{-losses.max():+.2f}", f"{-np.median(losses):+.2f}"
    return name, len(losses), worse.sum(), (worse & ~named).sum(), *gains


def harm_rows(seed):
    everything = []
    for name, kind in KINDS.items():
        outcomes = [outcome(*pair, kind.cause) for pair in problems(name, seed)]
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
    options.add_argument("--seed", type=int, default=1, help="2 to 5, and from 100, were tuned on")
    seed = start(options).seed
    header = ["kind", "pictures", f"lose over {HARM} dB", "of those, with no true warning"]
    table([*header, "least gain", "median gain"], harm_rows(seed))
    table(["background in counts", "least share of its flux", "greatest"], flux_rows(seed))
