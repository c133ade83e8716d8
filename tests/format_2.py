"""The files and results of the release of format 2, which `test_released.py` holds the code to.

Run under that release, `python tests/format_2.py FOLDER` writes them.
"""

import json
import sys
from pathlib import Path

import interface
import torch
from safetensors.torch import save_file
from skimage import data

import csaol_torch as cs
from csaol_torch.core import cosines

LAWS = {
    "gaussian": {"sigma": 12.0},
    "poisson-gaussian": {"gain": 3.0, "variance": 16.0},
    "rician": {"sigma": 12.0},
    "curve": {"values": (0.0, 100.0, 255.0), "sigmas": (4.0, 15.0, 9.0)},
}
NOISES = (*LAWS, "correlated")
TRAINING = {"steps": 5, "crop": 8, "sigma": 9.0, "progress": False}


def colour():
    return torch.tensor(data.astronaut()[70:90, 200:224]).permute(2, 0, 1).float()


def with_noise(clean, sigma=15):
    """Seeded by torch alone, so that it is the same under every release."""
    return clean + sigma * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))


def spectrum():
    profile = torch.tensor([4.0, 3.7, 3.2, 2.4, 1.2, 0.4, 0.15], dtype=torch.float64)
    profile /= profile @ cosines.shares(1)
    return (profile[:, None] * profile)[None]


def new_network(kind):
    if kind == "features":
        return cs.FeatureDenoiser(stages=1, filters=8, modes=2)
    op = cs.AnalysisOperator((3, 3))
    op.reset_parameters(seed=0)
    return cs.AdaptiveDenoiser(op, stages=2, pooling=(1, 2), modes=2)


def network_results(folder):
    noisy, found = with_noise(colour()[None, :1]), {}
    for kind in ("adaptive", "features"):
        net = cs.load(folder / f"{kind}.safetensors")
        found[kind] = net(noisy, 15, spectrum().float()).detach()
    return found


def noise_results(folder):
    noisy, found = with_noise(colour()).abs(), {}
    for name in NOISES:
        image = noisy if name == "correlated" else noisy[1]
        model = "rgb-v2" if name == "correlated" else "grey-v2"
        found[name] = cs.denoise(image, model=model, noise=folder / f"{name}.json")
    return found


def shipped_results():
    """The v2 models with σ given, on each kind of input that takes a way of its own."""
    rgb = with_noise(colour())
    grey, movie = rgb[1], with_noise(torch.stack([colour()[1, n : n + 10, :12] for n in range(8)]))
    spoilt = grey.clone()
    spoilt[3, 4], spoilt[12, 9:14] = 4000, -1
    copies = grey[:10, :12].repeat_interleave(2, 0).repeat(3, 1, 1)
    return {
        "grey": cs.denoise(grey, 15, "grey-v2"),
        "large": cs.denoise(grey, 15, "grey-large-v2"),
        "rgb": cs.denoise(rgb, [15, 12, 18], "rgb-v2"),
        "volume": cs.denoise(movie, 15, "volume-v2"),
        "batch": cs.denoise(rgb[:2, None, :12], [10, 20], "grey-v2"),
        "slices": cs.denoise(movie[:2], [[[10]], [[20]]], "grey-v2", axes="ZYX"),
        "map": cs.denoise(grey, torch.linspace(5, 25, 24).expand(20, 24), "grey-v2"),
        "spoilt": cs.denoise(spoilt, 15, "grey-v2", nodata=-1),
        "repaired": cs.denoise(spoilt, 15, "grey-v2", nodata=-1, repair=True, strength=1.2),
        "copies": cs.denoise(copies, 15, "grey-v2"),
        "complex": torch.view_as_real(cs.denoise(torch.complex(rgb[0], grey), 15, "grey-v2")),
    }


def _write_files(folder):
    generator = torch.Generator().manual_seed(0)
    for kind in ("adaptive", "features"):
        net = new_network(kind)
        with torch.no_grad():
            for weights in net.parameters():
                weights += 0.05 * torch.randn(weights.shape, generator=generator)
        cs.save(net, folder / f"{kind}.safetensors")
    for name, parameters in LAWS.items():
        cs.NoiseModel.of(name, **parameters).save(folder / f"{name}.json")
    mixing = torch.tensor([[0.8, 0.6, 0], [0.6, 0.8, 0], [0.6, 0, 0.8]])
    laws = cs.NoiseModel.of("poisson-gaussian", **LAWS["poisson-gaussian"]).laws
    correlated = cs.NoiseModel(laws, spectrum(), mixing, ((0, 400),), margins=(1.1,))
    correlated.save(folder / "correlated.json")
    stopping = {"checkpoint_seconds": 0, "callback": lambda step, _: step == 3}
    path = folder / "denoiser.checkpoint"
    cs.train_denoiser(new_network("adaptive"), colour()[1], checkpoint=path, **TRAINING, **stopping)


if __name__ == "__main__":
    _write_files(folder := Path(sys.argv[1]))
    (folder / "interface.json").write_text(json.dumps(interface.described()), encoding="utf-8")
    losses = cs.train_denoiser(new_network("adaptive"), colour()[1], **TRAINING).losses
    results = network_results(folder) | noise_results(folder) | shipped_results()
    results["losses"] = torch.tensor(losses)
    save_file({n: r.contiguous() for n, r in results.items()}, folder / "results.safetensors")
