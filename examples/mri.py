"""Recover a complex image from a third of the lines of its Fourier transform."""

import torch
from skimage import data, transform

import csaol_torch as cs
from csaol_torch import plots


def main(size=256, out="results/mri.png"):
    magnitude = torch.from_numpy(transform.resize(data.shepp_logan_phantom(), (size, size)))
    ramp = torch.linspace(-1, 1, size)
    image = torch.polar(magnitude.float(), ramp[:, None] + ramp**2)
    drawn = torch.rand(size, generator=torch.Generator().manual_seed(0)) < 0.28
    physics = cs.CartesianMRI(drawn | (ramp.abs() < 0.08))
    samples = cs.add_noise(physics.A(image), 0.005) * physics.mask

    results = {
        "zero-filled": physics.A_adjoint(samples),
        "reconstructed": cs.reconstruct(samples, physics, sigma=0.005),
    }

    scores = {name: cs.psnr(result, image, peak=1) for name, result in results.items()}
    pictures = {f"{name}: {scores[name]:.1f} dB": result.abs() for name, result in results.items()}
    plots.write(plots.panels(pictures, (0, 0.6)), out)
    print(*pictures, f"wrote {out}", sep="\n")
    return tuple(scores.values())


if __name__ == "__main__":
    main()
