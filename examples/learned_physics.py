"""Learn a blur's width, and which lines an MRI scan should take, through a reconstructor."""

import torch
from skimage import data

import csaol_torch as cs

SIGMA = 2.0
TRUE_WIDTH = 1.6


def pictures(size):
    found = [each[100 : 100 + size, 150 : 150 + size] for each in (data.camera(), data.coins())]
    return torch.stack([torch.from_numpy(each) for each in found])[:, None].float()


def gaussian_blur(width, size):
    profile = torch.exp(-(torch.arange(-5, 6) ** 2) / (2 * width**2))
    return cs.Blur(torch.outer(profile, profile), (size - 10, size - 10))


def descend(parameter, error, steps, lr):
    optimizer = torch.optim.Adam([parameter], lr, betas=(0.5, 0.99))
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)
        optimizer.zero_grad()
        error().backward()
        optimizer.step()


def learned_width(net, clean, steps):
    """The width with which a known target's picture is restored best."""
    width, size = torch.tensor(0.8, requires_grad=True), clean.shape[-1]
    blurred = cs.add_noise(gaussian_blur(TRUE_WIDTH, size)(clean), SIGMA)

    def error():
        restored = net(blurred, gaussian_blur(width, size), SIGMA)
        return (restored - clean)[..., 5:-5, 5:-5].square().mean()

    descend(width, error, steps, 0.2)
    return width.item()


def learned_lines(net, clean, steps):
    """The PSNR from a quarter of the lines, before and after their scores are learned."""
    lines = clean.shape[-1]
    scores = (0.1 * torch.randn(lines)).requires_grad_()

    def restored(mask):
        physics = cs.CartesianMRI(mask, real=True)
        return net(cs.add_noise(physics(clean), SIGMA), physics, SIGMA)

    @torch.no_grad()
    def score():
        return cs.psnr(restored(scores >= scores.topk(lines // 4).values[-1]), clean, peak=255)

    def error():
        shares = scores.softmax(0) * (lines // 4)  # of the scan's time, for each line
        return (restored(shares.sqrt()) - clean).square().mean()

    before = score()
    descend(scores, error, steps, 0.5)
    return before, score()


def main(size=64, steps=40):
    torch.manual_seed(0)
    net, clean = cs.UnrolledReconstructor("fast").requires_grad_(False), pictures(size)
    width, (before, after) = learned_width(net, clean, steps), learned_lines(net, clean, steps)
    print(f"the blur's width: {width:.2f} learned, {TRUE_WIDTH} true")
    print(f"MRI: {before:.1f} dB from random lines, {after:.1f} dB from learned ones")
    return width, before, after


if __name__ == "__main__":
    main()
