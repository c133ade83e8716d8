"""PSNR of the shipped models on the standard test sets, beside BM3D on the same noise."""

import statistics

import peers
from common import Record, images, mean_psnr, parser, start, table

import csaol_torch as cs

TABLE_III = {10: (32.13, 32.76, 34.10, 32.71), 20: (27.89, 28.97, 30.46, 29.00)}
TABLE_III[30] = 25.64, 26.83, 28.24, 27.02
PICTURES = {"Barbara": "09", "Couple": "12", "Lena": "08", "Man": "11"}


def bm3d_psnr(arguments, name):
    """At σ = 25. It takes many minutes, so each image's score is recorded."""
    record, scores = Record(arguments.out / "bm3d.json"), []
    for seed, clean in enumerate(images(arguments.data / name)):

        def score(seed=seed, clean=clean):
            return cs.psnr(peers.bm3d(cs.add_noise(clean, 25, seed=seed), 25), clean)

        scores.append(record.get(f"{name} {seed}", score))
    return statistics.mean(scores)


def networks(arguments):
    for name in ("BSD68", "CBSD68"):
        cleans = images(arguments.data / name)
        for sigma in (15, 25, 50):
            given = mean_psnr(lambda y, sigma=sigma: cs.denoise(y, sigma), cleans, sigma)
            blind = mean_psnr(cs.denoise, cleans, sigma)
            peer = f"{bm3d_psnr(arguments, name):.2f}" if sigma == 25 else ""
            yield name, sigma, f"{given:.2f}", f"{blind:.2f}", peer


def large(arguments):
    cleans, net = images(arguments.data / "BSD68"), cs.load("grey-large-v3")
    for sigma in (15, 25, 50):
        given = mean_psnr(lambda y, sigma=sigma: cs.denoise(y, sigma, net), cleans, sigma)
        yield sigma, f"{given:.2f}"


def operator(arguments):
    cleans = [cs.read_image(arguments.data / "Set12" / f"{n}.png") for n in PICTURES.values()]
    for sigma, printed in TABLE_III.items():
        scores = [
            mean_psnr(lambda y, sigma=sigma: cs.denoise(y, sigma, "operator-v1"), [clean], sigma)
            for clean in cleans
        ]
        yield sigma, *(f"{a:.2f} ({a - b:+.2f})" for a, b in zip(scores, printed, strict=True))


def main():
    arguments = start(parser(__doc__))
    table(["σ: operator-v1 (above Table III)", *PICTURES], operator(arguments))
    table(["set", "σ", "σ given", "σ estimated", "bm3d"], networks(arguments))
    table(["σ", "grey-large-v3 on BSD68"], large(arguments))


if __name__ == "__main__":
    main()
