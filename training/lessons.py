"""Write noisy examples with a teacher's answers to them, for `distil.py`.

A teacher's answer lacks the part of the clean image that no denoiser could know, so a student's
gradients are far less noisy with it. Some examples have white noise, with σ from 1 to twice the
range of 255. The others have the sensors' mixture, and the spectrum that a network would be told.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from inputs import images, parser
from scipy import ndimage

import csaol_torch as cs
from csaol_torch.core import cosines, multilinear
from csaol_torch.core.files import atomic
from csaol_torch.core.padding import pad
from csaol_torch.data import scenes
from csaol_torch.data.sensors import log_uniform
from csaol_torch.learning import mixture
from csaol_torch.nn.swamped import locally

RANGE = 255
USUAL = 2, 55  # σ, as the teachers saw it
WEAKEST, STRONGEST = 1, 2 * RANGE
HELD_OUT_EVERY = 20  # images


class Lesson(NamedTuple):
    """In units of σ. The spectrum of white noise is None."""

    noisy: torch.Tensor
    answer: torch.Tensor
    clean: torch.Tensor
    spectrum: torch.Tensor | None


def read(path):
    """The lessons to train on and those to score on, by their kind."""
    kinds = torch.load(path, mmap=True)
    return {kind: [Lesson(*lesson) for lesson in found] for kind, found in kinds.items()}


def cropped(image, shape, random):
    """From a random place, in shades from 0 to 1. What is too small is mirrored."""
    lacking = [(0, max(0, n - size)) for n, size in zip(shape, image.shape[1:], strict=True)]
    image = pad(image.float(), lacking, "symmetric")
    for axis, size in enumerate(shape, 1):
        image = image.narrow(axis, random.integers(image.shape[axis] - size + 1), size)
    return (image / RANGE).numpy()


def at_two_scales(teacher, noisy, sigma):
    """Under noise stronger than the teacher knows, the low frequencies come from a smaller copy
    (as in Facciolo, Pierazzo and Morel, 2017). `sigma` is in grey levels, and `noisy` has 1."""
    fine = teacher(noisy, 1.0)
    if sigma <= USUAL[1]:
        return fine
    down, up = [], []
    for size in noisy.shape[2:]:
        whole, half = (cosines.basis(n).float() for n in (size, size // 2))
        passed = torch.linspace(1.5, -0.5, len(half)).clamp(0, 1)
        down.append(half.T @ whole[: len(half)])
        up.append(whole[: len(half)].T * passed @ half)
    lowered = sigma / 2 ** (len(down) / 2)
    coarse = at_two_scales(teacher, multilinear.multiply(noisy, down), lowered)
    return fine + multilinear.multiply(coarse - multilinear.multiply(fine, down), up)


def some_sigma(random):
    kind = random.random()
    if kind < 0.08:
        return log_uniform(random, WEAKEST, 5)
    return random.uniform(5, USUAL[1]) if kind < 0.86 else log_uniform(random, USUAL[1], STRONGEST)


def sources(shape, random):
    """Scattered points and small discs of about the noise's height, as stars or beads are.

    Photographs have few of them, and a student of those alone would smooth their flux away.
    """
    channels, *sizes = shape
    places, scene = np.indices(sizes, np.float32), np.zeros(shape, np.float32)
    usual_radius, power = log_uniform(random, 0.9, 5), random.choice([2, 2, 6])
    room = log_uniform(random, 33, 233) * (3 * usual_radius) ** (len(sizes) - 1)  # pixels for each
    for _ in range(round(np.prod(sizes) / room)):
        centre, radius = random.uniform(0, sizes), usual_radius * log_uniform(random, 0.8, 1.25)
        box = tuple(slice(max(0, int(at - 3 * radius)), int(at + 3 * radius) + 2) for at in centre)
        squares = sum((axis[box] - at) ** 2 for axis, at in zip(places, centre, strict=True))
        height = log_uniform(random, 3, 14) / radius ** (len(sizes) / 2)
        heights = height * random.uniform(0.4, 1, channels) ** 0.5
        scene[:, *box] += np.multiply.outer(heights, np.exp(-((squares**0.5 / radius) ** power)))
    return scene


def drawing(shape, random):
    """Flat shapes and thin lines with hard edges, as on a target, a chip or a mask."""
    field = ndimage.gaussian_filter(random.normal(size=shape[1:]), log_uniform(random, 2, 12))
    image = np.float32(field > random.uniform(0, 3) * field.std()) * random.uniform(0.3, 1)
    for _ in range(round(log_uniform(random, 3, 100))):
        corner = random.integers(shape[1:])
        sides = [round(log_uniform(random, 1, 120)) for _ in corner]
        image[tuple(map(slice, corner, corner + sides))] = random.choice([0, 1, random.random()])
    image = np.broadcast_to(image, shape).astype(np.float32)
    return scenes.tinted(image, random) if len(image) == 3 else image


def pattern(shape, random):
    """Patches of a fine grating or screen. A strided network would take it for its own grid."""
    tile = random.normal(size=random.choice([1, 2, 2, 2, 3, 4], len(shape) - 1))
    tile = (tile - tile.mean()) / (tile.std() + 1e-6)
    repeated = np.tile(tile, shape[1:])[tuple(map(slice, shape[1:]))]
    field = ndimage.gaussian_filter(random.normal(size=shape[1:]), log_uniform(random, 4, 20))
    return (
        repeated * (field > random.uniform(-1.5, 0.5) * field.std()) * log_uniform(random, 0.4, 3)
    )


def with_added(example, added):
    """The noisy and the clean image of a `white_example`, each plus a scene in units of σ."""
    return [torch.tensor(part + added, dtype=torch.float32) for part in example[:2]]


def partly_taught(teacher, noisy, clean, from_clean):
    """For scenes that the teacher has not seen either."""
    return Lesson(noisy, teacher(noisy[None], 1.0)[0].lerp(clean, from_clean), clean, None)


def patterned_lesson(teacher, image, random):
    sigma = random.uniform(5, USUAL[1]) / RANGE
    example = mixture.white_example(image, random, sigma, sigma)
    return partly_taught(teacher, *with_added(example, pattern(image.shape, random)), 0.6)


def white_lesson(teacher, image, random, with_sources, drawn_share):
    is_drawn = drawn_share and random.random() < drawn_share
    image = drawing(image.shape, random) if is_drawn else image
    has_sources = with_sources and random.random() < with_sources
    sigma = log_uniform(random, USUAL[1] / 2, STRONGEST) if has_sources else some_sigma(random)
    example = mixture.white_example(image, random, sigma / RANGE, sigma / RANGE)
    noisy, clean = with_added(example, sources(image.shape, random) if has_sources else 0)
    if has_sources or is_drawn:
        return partly_taught(teacher, noisy, clean, 0.3)
    return Lesson(noisy, at_two_scales(teacher, noisy[None], sigma)[0], clean, None)


def sensor_lesson(teacher, image, random):
    drawn = mixture.coloured_example(image, random, *(level / RANGE for level in USUAL))
    noisy, clean, errors = (torch.tensor(part, dtype=torch.float32)[None] for part in drawn)
    variance, spectrum = mixture.told_spectrum(noisy - clean, errors)
    noisy, clean = noisy / variance.sqrt(), clean / variance.sqrt()
    return Lesson(noisy[0], teacher(noisy, 1.0, spectrum)[0], clean[0], spectrum[0])


def lessons(make, teacher, scenery, shape, count, random):
    for index in range(count):
        image = cropped(scenery[index % len(scenery)], shape, random)
        if len(image) == 3 and (make is sensor_lesson or random.random() < 0.3):
            image = scenes.tinted(image, random)
        yield tuple(make(teacher, image, random))


@torch.no_grad()
def main():
    options = parser(__doc__)
    options.add_argument("name", help="of the file that is written")
    options.add_argument("folders", nargs="+", type=Path, help="of clean images, under --data")
    options.add_argument("--teacher", required=True, help="a shipped name or a file")
    options.add_argument("--noise", choices=("white", "sensors", "patterned"), default="white")
    options.add_argument("--sources", type=float, default=0.0, help="the share with faint points")
    options.add_argument("--drawings", type=float, default=0.0, help="the share with hard edges")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--shape", type=int, nargs="+", default=(192, 256))
    options.add_argument("--count", type=int, default=800)
    arguments = options.parse_args()
    teacher, random = cs.load(arguments.teacher), np.random.default_rng(arguments.seed)
    found = [image for folder in arguments.folders for image in images(arguments.data / folder)]
    if teacher.channels == 1:
        found = [in_grey(image) for image in found]
    held_out = found[::HELD_OUT_EVERY]
    del found[::HELD_OUT_EVERY]
    white = functools.partial(
        white_lesson, with_sources=arguments.sources, drawn_share=arguments.drawings
    )
    make = {"white": white, "sensors": sensor_lesson, "patterned": patterned_lesson}[
        arguments.noise
    ]
    parts = {"training": (found, arguments.count), "held out": (held_out, arguments.count // 25)}
    with locally():
        made = {
            part: list(lessons(make, teacher, scenery, arguments.shape, count, random))
            for part, (scenery, count) in parts.items()
        }
    with atomic(arguments.out / f"{arguments.name}.pt") as temporary:
        torch.save(made, temporary)


def in_grey(image):
    luma = torch.tensor([0.299, 0.587, 0.114])
    return torch.tensordot(luma, image.float(), 1)[None] if len(image) == 3 else image


if __name__ == "__main__":
    main()
