"""What `denoise` gives on each kind of input that takes a way of its own through the plan.

`python tests/pinned.py` records it for `restore/test_pinned.py`. Do that only for a change that is
meant to alter these results.
"""

import warnings
from pathlib import Path

import torch
from safetensors.torch import save_file
from skimage import data

import csaol_torch as cs

RECORD = Path(__file__).parent / "fixtures" / "denoised.safetensors"


def cases():
    """For each name, the image and the options."""
    random = torch.Generator().manual_seed(0)

    def white(clean, sigma=12):
        return clean + sigma * torch.randn(clean.shape, generator=random)

    def counts(clean):
        return torch.poisson(clean, random)

    scene = torch.from_numpy(data.camera()[100:200, 180:300]).float()
    grey, colour = scene[:48, :56], torch.from_numpy(data.astronaut()[60:100, 190:230]).float()
    movie = torch.stack([scene[n : n + 32, 2 * n : 2 * n + 32] for n in range(6)])
    spoilt = white(grey)
    spoilt[:12, :20], spoilt[30, 30], spoilt[40, 9] = 0, 4000, torch.nan
    flat, dark = torch.linspace(0.7, 1.3, 56).expand(48, 56), white(0 * grey + 100, 3)
    smeared = torch.nn.functional.avg_pool2d(white(0 * scene, 25)[None], 2, 1)[0, :64, :96]
    return {
        "white": (white(grey), {}),
        "correlated": (scene[:64, :96] + smeared, {}),
        "photons": (4 * counts(grey / 4) + 100, {}),
        "faint": (counts(scene[:64, :64] / 400), {}),
        "clipped": (white(grey, 30).clamp(0, 200), {}),
        "spoilt": (spoilt, {}),
        "colour": (white(colour), {"axes": "YXS"}),
        "unnamed colour": (white(colour).permute(2, 0, 1), {}),
        "stains": (counts(torch.stack([grey, grey.flip(0) / 9])[:, :32]), {"axes": "CYX"}),
        "volume": (white(movie), {"axes": "ZYX", "spacing": (1, 1, 1)}),
        "movie": (white(movie), {"axes": "TYX"}),
        "mosaic": (white(grey), {"mosaic": "RGGB"}),
        "calibrated": (white(grey * flat) + dark, {"dark": dark, "flat": 1000 * flat + dark}),
        "stripes": (white(grey) + white(0 * grey[0]), {"stripes": "auto"}),
    }


def denoised(image, options):
    with warnings.catch_warnings(action="ignore"):
        return cs.denoise(image, **options).contiguous()


if __name__ == "__main__":
    save_file({name: denoised(*case) for name, case in cases().items()}, RECORD)
