"""Learn from two noisy exposures of one specimen, and denoise another with no options."""

import torch
from scipy import ndimage
from skimage import data

import csaol_torch as cs


def exposure(scene, seed):
    """A camera whose noise runs along its rows."""
    noise = cs.add_noise(0 * scene, 60, seed=seed)
    return scene + torch.from_numpy(ndimage.uniform_filter1d(noise, 7))


def main(size=256, minutes=0.4, out="results/camera.safetensors", **training):
    """Other keywords, such as `steps`, go to `learn_denoiser`."""
    specimen, unseen = torch.from_numpy(data.brick()).float().chunk(2)
    specimen, unseen = specimen[:size], unseen[:size, :size]

    first, second = exposure(specimen, 0), exposure(specimen, 1)
    cs.save(cs.learn_denoiser(first, targets=second, minutes=minutes, **training).model, out)

    noisy = exposure(unseen, 2)
    scores = [cs.psnr(x, unseen) for x in (noisy, cs.denoise(noisy), cs.denoise(noisy, model=out))]
    print("noisy: {:.2f} dB; shipped network: {:.2f} dB; trained: {:.2f} dB".format(*scores))
    return scores[0], scores[2]


if __name__ == "__main__":
    main()
