"""Poisson-Gaussian against Gaussian denoising on Set12, with white at a few photons."""

import statistics

from common import images, parser, start, table

import csaol_torch as cs

READ_NOISE = 0.5  # photons


def rows(cleans):
    for photons in (5, 20, 100):
        gain, scores = 255 / photons, []
        for seed, clean in enumerate(cleans):
            noisy = cs.add_poisson_noise(clean, gain, sigma=READ_NOISE * gain, seed=seed)
            kinds = ("gaussian", None, (gain, (READ_NOISE * gain) ** 2))
            results = [cs.denoise(noisy, noise=kind) for kind in kinds]
            level = float((noisy - clean).std())
            results.insert(1, cs.denoise(noisy, level))
            bias = float((results[2] - clean).mean()) / gain
            scores.append([*(cs.psnr(result, clean) for result in results), bias])
        yield photons, *(f"{statistics.mean(column):.2f}" for column in zip(*scores, strict=True))


if __name__ == "__main__":
    header = ["photons", "Gaussian, estimated", "Gaussian, true level"]
    header += ["no options", "Poisson-Gaussian, true", "bias in photons"]
    table(header, rows(images(start(parser(__doc__)).data / "Set12")))
