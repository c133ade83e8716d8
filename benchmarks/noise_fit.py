"""The time of the blind fit on 512×512, beside a whole call of the fast network with it."""

import functools

import numpy as np
import torch
from common import parser, seconds_in_turn, start, table
from skimage import data

import csaol_torch as cs

SIGMA = 20


def rows():
    pictures = {"grey": data.camera()[None], "colour": data.astronaut().transpose(2, 0, 1)}
    for name, picture in pictures.items():
        noisy = cs.add_noise(torch.from_numpy(np.ascontiguousarray(picture)), SIGMA)
        for kind, image in {"floats": noisy, "eight bits": noisy.round().clamp(0, 255)}.items():
            calls = {
                "fit": functools.partial(cs.fit_noise, image),
                "call": functools.partial(cs.denoise, image, model="fast"),
            }
            fit, call = seconds_in_turn(calls).values()
            yield f"{name}, {kind}", f"{1e3 * fit:.1f}", f"{1e3 * call:.0f}", f"{fit / call:.0%}"


if __name__ == "__main__":
    start(parser(__doc__, data=False))
    table(["picture", "`fit_noise`, ms", '`denoise(model="fast")`, ms', "share"], rows())
