"""Train an `AdaptiveDenoiser` on the files of `lessons.py`.

After a stop, the same command continues. Only white noise trains the weights for white noise,
as in `csaol train-denoiser --noise sensors`.
"""

import argparse
import functools
import math
import time
from pathlib import Path

import lessons
import numpy as np
import torch
from torch.func import functional_call

import csaol_torch as cs
from csaol_torch.core import oblique
from csaol_torch.learning import loop
from csaol_torch.learning.mixture import squared
from csaol_torch.learning.run import Run
from csaol_torch.learning.validation import measured_score

LEAST_ERROR = 0.05  # in σ²; without it, the flattest lessons would rule the loss
USUAL_ERROR = 0.2  # in σ², of a lesson with the weight 1


def new_network(taps, filters, channels, dims, plan):
    """Every stage starts as a windowed DCT. `plan` is as for `--stages`."""
    places = torch.arange(taps) + 0.5
    waves = torch.cos(math.pi * torch.arange(filters)[:, None] * places / filters)
    factor = oblique.normalize(waves * torch.sin(math.pi * (places + 0.5) / (taps + 1)) ** 0.7)
    stages = [[*map(int, word.strip("!").split("/")), 1][:2] for word in plan]
    dilations, pooling = zip(*stages, strict=True)
    net = cs.AdaptiveDenoiser(
        cs.AnalysisOperator.from_factors([factor] * dims), stages=len(plan), channels=channels,
        dilations=dilations, pooling=pooling, strides=[1 if "!" in word else 2 for word in plan],
    )  # fmt: skip
    with torch.no_grad():
        net.layout.unpack(net.base)["log_sensitivity"].fill_(-1.5)
    return net


class Course:
    """The lessons of one file."""

    def __init__(self, path, crop, batch_size, from_clean):
        parts = lessons.read(path)
        self.training, self.held_out = parts["training"], parts["held out"]
        self.crop, self.batch_size, self.from_clean = crop, batch_size, from_clean
        # The gradient of a mean PSNR weighs each image by the inverse of its error.
        errors = [(each.answer - each.clean).square().mean() for each in self.training]
        self.weights = USUAL_ERROR / (torch.stack(errors) + LEAST_ERROR)

    def drawn(self, index, random):
        """A crop, flipped and transposed at random: its noisy values, target and spectrum."""
        *images, spectrum = self.training[index]
        if random.random() < 0.5:
            images = [image.mT for image in images]
            spectrum = None if spectrum is None else spectrum.mT
        corner = random.integers(np.subtract(images[0].shape[1:], self.crop) + 1)
        window = (..., *map(slice, corner, corner + self.crop))
        flips = [axis for axis in range(1, images[0].ndim) if random.random() < 0.5]
        noisy, answer, clean = (image[window].flip(flips) for image in images)
        return noisy, answer.lerp(clean, self.from_clean), spectrum

    def loss(self, net, random):
        chosen = random.integers(len(self.training), size=self.batch_size)
        noisy, targets, spectra = zip(*(self.drawn(n, random) for n in chosen), strict=True)
        if spectra[0] is None:
            result = net(torch.stack(noisy), 1.0)
        else:
            given = torch.stack(noisy), 1.0, torch.stack(spectra)
            result = functional_call(net, {"base": net.base.detach()}, given)
        return (squared(result - torch.stack(targets)) * self.weights[chosen]).mean()

    def errors(self, net):
        return [
            squared(net(noisy[None], 1.0, spectrum) - clean)[0] + LEAST_ERROR
            for noisy, _, clean, spectrum in self.held_out
        ]


def parser():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("out", type=Path)
    options.add_argument("lessons", nargs="+", type=Path, help="the steps take these in turn")
    options.add_argument("--init", help="a network to go on from")
    options.add_argument(
        "--stages",
        type=str.split,
        help="of a new network: 3 is a dilation, 1/2 is also pooled by 2, and 1! has no stride",
    )
    options.add_argument("--taps", type=int, default=6)
    options.add_argument("--filters", type=int, default=6)
    options.add_argument("--steps", type=int, default=3000)
    options.add_argument("--lr", type=float, default=0.1)
    options.add_argument("--crop", type=int, nargs="+", default=(64, 128))
    options.add_argument("--batch-size", type=int, default=3)
    options.add_argument("--from-clean", type=float, default=0.0, help="its share of the target")
    options.add_argument("--seed", type=int, default=0)
    return options


def main():
    given = parser().parse_args()
    course = functools.cache(lambda p: Course(p, given.crop, given.batch_size, given.from_clean))
    courses = [course(path) for path in given.lessons]
    channels, dims = len(courses[0].training[0].noisy), len(given.crop)
    if given.init:
        net = cs.load(given.init)
    else:
        net = new_network(given.taps, given.filters, channels, dims, given.stages)
    run = Run(net, None, given.out.with_suffix(".checkpoint"), 60)
    run.settings |= {"lessons": [path.stem for path in given.lessons]}
    run.settings |= {n: vars(given)[n] for n in ("crop", "batch_size", "from_clean", "seed")}

    def loss(step):
        return courses[step % len(courses)].loss(net, np.random.default_rng([given.seed, step]))

    @torch.no_grad()
    def score():
        """Nothing overfits so many lessons, so the last weights are kept, whatever this says."""
        errors = [error for each in set(courses) for error in each.errors(net)]
        return measured_score(errors)._replace(merit=0.0)

    loop.train(
        run, loop.optimizer_for(net, given.lr),
        loop.Schedule(given.steps, None, given.lr, time.perf_counter()), loss, score,
        useful_at_first=False, callback=None, progress=False, resume=True, skipped=[],
        on_validation=lambda step, gain: print(f"step {step}: {gain:.3f} dB", flush=True),
    )  # fmt: skip
    cs.save(net, given.out)


if __name__ == "__main__":
    main()
