"""Training the network: a step against plain torch, five minutes of it, and noisy data alone."""

import time
from pathlib import Path
from unittest import mock

import plain
import torch
from common import Record, images, mean_psnr, parser, seconds, start, table

import csaol_torch as cs
from csaol_torch import cli
from csaol_torch.kernels import reference

CONFIG = Path(__file__).parents[1] / "configs" / "denoiser.yaml"
SIGMA = 25


def step(arguments):
    for name, shape in (("grey-v2", (6, 1, 64, 64)), ("rgb-v2", (6, 3, 64, 64))):
        net, clean = cs.load(name), torch.rand(shape).cumsum(-1)
        optimizer = torch.optim.Adam(net.parameters(), 1e-5)

        def train(net=net, clean=clean, optimizer=optimizer):
            optimizer.zero_grad()
            (net(clean + torch.randn_like(clean), 1.0) - clean).square().mean().backward()
            optimizer.step()

        ours, theirs = seconds(train), {}
        with cs.use_backend("reference"):
            theirs["matrix products"] = seconds(train)
            for way, stage in plain.gated_steps().items():
                with mock.patch.object(reference, "step_forward", stage):
                    theirs[way] = seconds(train)
        best = min(theirs, key=theirs.get)
        yield f"a step of {name}", f"{ours:.3f} s; plain torch ({best}) {theirs[best] / ours:.1f}×"


def trained(arguments, name, source, *flags):
    """The seconds that `csaol train-denoiser` takes from scratch, and its PSNR on BSD68."""

    def run():
        out, began = arguments.out / f"{name}.safetensors", time.perf_counter()
        command = ["train-denoiser", source, "--config", CONFIG, "--out", out, "--device", "cpu"]
        assert cli.main([*map(str, command), *flags]) == 0
        took, net = time.perf_counter() - began, cs.load(out)
        tests = images(arguments.data / "BSD68")
        return took, mean_psnr(lambda y: cs.denoise(y, SIGMA, net), tests, SIGMA)

    took, score = Record(arguments.out / f"{name}.json").get(name, run)
    return name, f"{score:.2f} dB on BSD68 after {took:.0f} s"


def short(arguments):
    yield trained(arguments, "any-sigma", arguments.data / "Train400")


def twins(arguments):
    folder, level = arguments.out / "noisy", ["--sigma", str(SIGMA)]
    for seed, clean in enumerate(images(arguments.data / "Train400")):
        cs.write_image(folder / f"{seed:03}.npy", cs.add_noise(clean, SIGMA, seed=1000 + seed))
    yield trained(arguments, "noisy-alone", folder, "--noisy", *level)
    yield trained(arguments, "supervised-twin", arguments.data / "Train400", *level)


def main():
    parts, options = {part.__name__: part for part in (step, short, twins)}, parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = start(options)
    table(["work", "result"], (row for name in arguments.parts for row in parts[name](arguments)))


if __name__ == "__main__":
    main()
