"""Make a few sharp photographs stand for what lenses and microscopes give: soft, dark, tinted."""

import numpy as np
import torch
import torch.nn.functional as F

from .sensors import Random, blurred, log_uniform


def softened(image: np.ndarray, random: Random, most: float = 3.5) -> np.ndarray:
    """A corner of (C, *spatial), magnified up to `most` times to the same size, perhaps blurred."""
    zoom, sizes = log_uniform(random, 1, most), image.shape[1:]
    corner = image[(slice(None), *(slice(max(1, round(size / zoom))) for size in sizes))]
    large = F.interpolate(
        torch.tensor(corner)[None], sizes, mode="bicubic" if len(sizes) == 2 else "trilinear"
    )
    return blurred(large[0].numpy(), max(0, random.uniform(-0.5, 1.2))).clip(0, 1)


def photographed(image: np.ndarray, random: Random) -> np.ndarray:
    """As part of a picture of many megapixels: mostly soft, and often dark or pale."""
    if random.random() < 0.9:
        image = softened(image, random, 3.5 if random.random() < 0.4 else 10)
    if random.random() < 0.4:
        grey = image.mean(0)
        image = grey + (image - grey) * random.uniform(0.1, 0.8)
    if random.random() < 0.4:
        image = image.clip(0, 1) ** log_uniform(random, 0.6, 2.5) * random.uniform(0.5, 1)
    return image.clip(0, 1).astype(np.float32)


def glowing(image: np.ndarray, random: Random) -> np.ndarray:
    """The image's brightest or finest parts, on a dark ground, as under fluorescence."""
    if random.random() < 0.5:
        flux = (image - blurred(image, log_uniform(random, 2, 8))).clip(min=0)
    else:
        flux = (image - np.quantile(image, random.uniform(0, 0.8))).clip(min=0)
    flux = blurred(flux, random.uniform(0.6, 2))
    flux = flux / (np.quantile(flux, 0.999) + 1e-3) * log_uniform(random, 0.15, 0.9)
    return (flux + log_uniform(random, 0.003, 0.15)).clip(0, 1).astype(np.float32)


def tinted(image: np.ndarray, random: Random) -> np.ndarray:
    """Three channels with a random saturation and balance. Grey levels get colours of their own."""
    grey = image.mean(0)
    colour = (image - grey) * random.uniform(0.3, 1.1)
    if np.abs(colour).max() < 1e-3 and random.random() < 0.85:
        knots, soft = np.linspace(0, 1, random.integers(2, 7)), blurred(grey[None], 0.8)[0]
        tints = random.normal(0, log_uniform(random, 0.01, 0.12), (3, len(knots)))
        colour = np.stack([np.interp(soft, knots, tint) for tint in tints])
    balance = random.uniform(0.85, 1.15, (3, *[1] * grey.ndim))
    return ((grey + colour) * balance).clip(0, 1).astype(np.float32)
