"""A network of your own: a few learned gradient steps on an `AnalysisPrior`."""

import torch
from skimage import color, data
from torch import nn

import csaol_torch as cs

SIGMA = 0.1


class GradientSteps(nn.Module):
    def __init__(self, stages=5):
        super().__init__()
        self.prior = cs.AnalysisPrior(cs.load("operator-v1"), potential="log", scale=1.5 * SIGMA)
        self.log_steps = nn.Parameter(torch.full((stages,), -10.0))

    def forward(self, noisy):
        x = noisy
        for step in self.log_steps.exp():
            x = x - step * self.prior.grad(x) - 0.1 * (x - noisy)
        return x


def main(steps=300):
    net = GradientSteps()
    picture = color.rgb2gray(data.astronaut())
    crops = cs.PatchStream(picture, (48, 48), batch_size=4, center=False, normalize=False)
    clean = torch.from_numpy(data.camera())[None, None, 64:320, 128:384] / 255

    def score():
        return cs.psnr(net(cs.add_noise(clean, SIGMA)), clean, peak=1)

    before = score()
    groups = [{"params": net.prior.parameters(), "lr": 2e-3}, {"params": [net.log_steps]}]
    optimizer = torch.optim.Adam(groups, 0.05)
    for step, batch in enumerate(crops.take(steps)[:, :, None]):
        optimizer.zero_grad()
        (net(cs.add_noise(batch, SIGMA, seed=1 + step)) - batch).square().mean().backward()
        optimizer.step()
    print(f"{before:.2f} dB untrained, {score():.2f} dB after {steps} steps")
    return before, score()


if __name__ == "__main__":
    main()
