"""A denoiser that costs nothing, for tests of what surrounds it."""

import torch


class Blur:
    """A quick model of short reach, whose result shows its σ and where its grid lies."""

    spatial_dims, channels, reach, alignment, takes_spectrum = 2, 1, 5, 2, True

    def __init__(self, most=2**30):
        self.most = most

    def __call__(self, noisy, sigma, spectrum=None):
        if noisy.numel() > self.most:
            raise torch.OutOfMemoryError("no room")
        smooth = torch.nn.functional.avg_pool2d(noisy, 9, 1, 4, count_include_pad=False)
        return smooth + sigma / 4 * (torch.arange(noisy.shape[-1]) % 2)

    def __repr__(self):
        return "Blur()"
