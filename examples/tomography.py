"""Train a reconstructor for CT from 30 views. The operator is deepinv's: `pip install deepinv`."""

import deepinv
import torch
from skimage import data, transform

import csaol_torch as cs
from csaol_torch import plots

SIGMA = 1.0


def main(size=64, minutes=1.0, out="results/tomography.png", **training):
    """Other keywords, such as `steps`, go to `train_reconstructor`."""
    physics = deepinv.physics.Tomography(angles=30, img_width=size, normalize=True)
    net = cs.UnrolledReconstructor()
    pictures = [data.camera(), data.coins(), data.cell()]
    cs.train_reconstructor(
        net, pictures, physics, sigma=SIGMA, crop=size, minutes=minutes, **training
    )

    phantom = transform.resize(data.shepp_logan_phantom(), (size, size))
    clean = 255 * torch.from_numpy(phantom).float()[None, None]
    sinogram = cs.add_noise(physics.A(clean), SIGMA)
    results = {
        "filtered back-projection": physics.A_dagger(sinogram, fbp=True),
        "untrained": cs.reconstruct(sinogram, physics, SIGMA, model=cs.UnrolledReconstructor()),
        "trained": cs.reconstruct(sinogram, physics, SIGMA, model=net),
    }

    scores = {name: cs.psnr(result, clean, peak=255) for name, result in results.items()}
    panels = {f"{name}: {scores[name]:.1f} dB": result[0, 0] for name, result in results.items()}
    plots.write(plots.panels(panels, (0, 150)), out)
    print(*panels, f"wrote {out}", sep="\n")
    return scores


if __name__ == "__main__":
    main()
