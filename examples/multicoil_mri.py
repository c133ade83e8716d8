"""Train a reconstructor for complex MRI with four coils, on a new mask in every step."""

import torch
from skimage import data, transform

import csaol_torch as cs
from csaol_torch import plots

SIGMA = 1.0


def sensitivities(size):
    """A coil at each corner, scaled so that the squares sum to one."""
    ramp = torch.linspace(-1, 1, size)
    corners = [(-1, -1), (-1, 1), (1, -1), (1, 1)]
    distances = torch.stack([(ramp[:, None] - y) ** 2 + (ramp - x) ** 2 for y, x in corners])
    coils = torch.polar(1 / (0.5 + distances), distances)
    return coils / torch.linalg.vector_norm(coils, dim=0)


def with_phase(picture):
    magnitude = torch.as_tensor(picture).float()
    rows, columns = (torch.linspace(-1, 1, size) for size in magnitude.shape)
    return torch.polar(magnitude, rows[:, None] + columns**2)


def main(size=64, minutes=1.0, out="results/multicoil.png", **training):
    """Other keywords, such as `steps`, go to `train_reconstructor`."""
    torch.manual_seed(0)
    coils, middle = sensitivities(size), torch.linspace(-1, 1, size).abs() < 0.08

    def scanner():
        return cs.CartesianMRI(middle | (torch.rand(size) < 0.2), coils=coils)

    net = cs.UnrolledReconstructor()
    pictures = [with_phase(picture) for picture in (data.camera(), data.coins(), data.cell())]
    cs.train_reconstructor(
        net, pictures, scanner, sigma=SIGMA, crop=size, minutes=minutes, **training
    )

    clean = with_phase(255 * transform.resize(data.shepp_logan_phantom(), (size, size)))
    physics = scanner()
    samples = cs.add_noise(physics.A(clean), SIGMA) * physics.mask
    results = {
        "zero-filled": physics.A_adjoint(samples),
        "untrained": cs.reconstruct(samples, physics, SIGMA, model=cs.UnrolledReconstructor()),
        "trained": cs.reconstruct(samples, physics, SIGMA, model=net),
    }

    scores = {name: cs.psnr(result, clean, peak=255) for name, result in results.items()}
    panels = {f"{name}: {scores[name]:.1f} dB": result.abs() for name, result in results.items()}
    plots.write(plots.panels(panels, (0, 150)), out)
    print(*panels, f"wrote {out}", sep="\n")
    return scores


if __name__ == "__main__":
    main()
