"""The prior and the network inside deepinv's solvers. It needs `pip install deepinv`."""

import deepinv
import torch
from skimage import data

import csaol_torch as cs


def main(size=256):
    torch.manual_seed(0)
    clean = torch.from_numpy(data.camera())[None, None, 96 : 96 + size, 160 : 160 + size] / 255
    noise = deepinv.physics.GaussianNoise(0.02)
    physics = deepinv.physics.Inpainting(clean.shape[1:], mask=0.7, noise_model=noise)
    y = physics(clean)

    priors = {
        "prior": cs.AnalysisPrior(cs.load("operator-v1"), potential="huber", scale=0.01),
        "network": deepinv.optim.PnP(cs.load("grey-v3")),
    }
    scores = {"measured": cs.psnr(y, clean, peak=1)}
    levels = torch.logspace(-0.3, -1.4, 40).tolist()  # the network's σ falls as the holes close
    for name, prior in priors.items():
        solver = deepinv.optim.optim_builder(
            "PGD",
            prior=prior,
            data_fidelity=deepinv.optim.L2(),
            params_algo={"stepsize": 1.0, "lambda": 8e-4, "g_param": levels},
            max_iter=40,
        )
        with torch.no_grad():
            scores[name] = cs.psnr(solver(y, physics), clean, peak=1)
    print(*(f"{name}: {score:.2f} dB" for name, score in scores.items()), sep="\n")
    return scores


if __name__ == "__main__":
    main()
