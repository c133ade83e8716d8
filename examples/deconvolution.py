"""Deconvolve a dim, blurred picture from its photon counts."""

import torch
from skimage import color, data

import csaol_torch as cs
from csaol_torch import plots


def main(size=256, photons=50, out="results/deconvolution.png"):
    stain = 1 - color.rgb2gray(data.immunohistochemistry())
    scene = photons * torch.from_numpy(stain[: size + 10, : size + 10]).float()
    profile = torch.exp(-(torch.arange(-5, 6) ** 2) / (2 * 1.6**2))
    psf, clean = torch.outer(profile, profile), scene[5:-5, 5:-5]
    counts = cs.add_poisson_noise(cs.Blur(psf, (size, size)).A(scene), gain=1.0)

    results = {"counts": counts, "deconvolved": cs.deblur(counts, psf, noise="poisson-gaussian")}

    scores = {name: cs.psnr(result, clean, peak=photons) for name, result in results.items()}
    pictures = {f"{name}: {scores[name]:.1f} dB": result for name, result in results.items()}
    plots.write(plots.panels(pictures, (0, photons)), out)
    print(*pictures, f"wrote {out}", sep="\n")
    return tuple(scores.values())


if __name__ == "__main__":
    main()
