"""Plot the energy of a CT reconstruction with the ridge prior. It needs `pip install deepinv`."""

import deepinv
import torch
from matplotlib.figure import Figure
from skimage import data, transform

import csaol_torch as cs
from csaol_torch import plots

SIGMA = 0.3


@torch.no_grad()
def main(size=128, out="results/convergent_ct.png"):
    # With `normalize`, A has the norm 1 that `regularisation` assumes.
    physics = deepinv.physics.Tomography(angles=30, img_width=size, normalize=True)
    clean = (
        255 * torch.from_numpy(transform.resize(data.camera(), (size, size))).float()[None, None]
    )
    sinogram = cs.add_noise(physics.A(clean), SIGMA, seed=0)
    prior, start = cs.load("ridge-v1"), physics.A_dagger(sinogram, fbp=True)
    weight, level, concavity = prior.regularisation(SIGMA, start.std())
    energies, scores = [], []

    def watch(iteration, x):
        misfit = (physics.A(x) - sinogram).square().sum() / 2
        energies.append(float(misfit + weight * prior(x, level, concavity=concavity)))
        scores.append(cs.psnr(x, clean, peak=255))

    cs.reconstruct(sinogram, physics, SIGMA, prior, init=start, callback=watch)

    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.semilogy(energies)
    left.set(xlabel="iteration", ylabel="energy")
    right.plot(scores)
    right.set(xlabel="iteration", ylabel="PSNR, dB")
    plots.write(figure, out)
    print(f"{len(scores)} iterations, from {scores[0]:.1f} to {scores[-1]:.1f} dB\nwrote {out}")
    return energies, scores


if __name__ == "__main__":
    main()
