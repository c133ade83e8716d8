"""Learn from noisy pairs of some samples of FMD, and score on the others, as training goes on.

The peers are CAREamics' Noise2Noise and Noise2Void, each with its best score so far.
It needs `pip install careamics`.
"""

import functools
import itertools
import statistics
import tempfile
import time

import numpy as np
import torch
from common import Record, parser, start, table
from matplotlib.figure import Figure

import csaol_torch as cs
from csaol_torch import plots

# The two exposures of WideField_BPAE_B are one file, so it cannot be trained on.
TRAINING = ("Confocal_BPAE_B", "Confocal_FISH", "TwoPhoton_BPAE_B", "WideField_BPAE_R")
TESTS = ("Confocal_BPAE_R", "TwoPhoton_BPAE_R", "WideField_BPAE_B")
MINUTES, PEER_MINUTES = (0.25, 1), (0.25, 1, 2, 5, 10)
# The U-Nets that did best in runs of a minute.
PEERS = {
    "Noise2Noise": ("n2n", {"use_batch_norm": False, "residual": True}),
    "Noise2Void": ("n2v", {}),
}


def exposures(data, samples, number, kind="noisy"):
    return [cs.read_image(data / "FMD" / kind / f"{name}_{number}.png") for name in samples]


def score(restore, data, samples=TESTS):
    pairs = zip(exposures(data, samples, 1), exposures(data, samples, 1, "clean"), strict=True)
    return statistics.mean(cs.psnr(restore(y).clamp(0, 255), x) for y, x in pairs)


def ours(data, minutes, training=TRAINING, tests=TESTS):
    first, second = (exposures(data, training, number) for number in (1, 2))
    net = cs.learn_denoiser(first, targets=second, minutes=minutes, progress=False).model
    return score(lambda y: cs.denoise(y, model=net), data, tests)


def careamics(data, method, model, minutes=PEER_MINUTES):
    """Its scores at `minutes` of one run. Its clock stops while it is scored."""
    from careamics import CAREamist, config
    from lightning.pytorch import Callback, seed_everything

    first, second = (torch.cat(exposures(data, TRAINING, number)).numpy() for number in (1, 2))
    both, scores = np.concatenate([first, second]), []
    mean, spread = float(both.mean()), float(both.std())

    class Clock(Callback):
        spent = 0.0

        def on_train_batch_start(self, *_):
            self.began = time.perf_counter()

        @torch.no_grad()
        def on_train_batch_end(self, trainer, module, *_):
            self.spent += time.perf_counter() - self.began
            if self.spent > 60 * minutes[len(scores)]:
                net = module.model.eval()
                scores.append(
                    score(lambda y: net((y[None] - mean) / spread)[0] * spread + mean, data)
                )
                net.train()
                trainer.should_stop = len(scores) == len(minutes)

    seed_everything(0)
    settings = {"experiment_name": method, "data_type": "array", "axes": "SYX", "num_workers": 0}
    settings |= {"patch_size": (64, 64), "batch_size": 8, "num_epochs": 10_000}
    settings["optimizer_params"] = {"lr": 1e-3}  # its default of 1e-4 is for far longer runs
    make = {"n2n": config.create_advanced_n2n_config, "n2v": config.create_advanced_n2v_config}
    targets = {"train_data_target": np.concatenate([second, first])} if method == "n2n" else {}
    with tempfile.TemporaryDirectory() as folder:
        options = {"work_dir": folder, "callbacks": [Clock()], "enable_progress_bar": False}
        chosen = make[method](**settings, model_params=model)
        if method == "n2n":  # its default of the absolute error is biased under photon noise
            chosen.algorithm_config.loss = "mse"
        CAREamist(chosen, **options).train(train_data=both, **targets)
    return scores


def plot(curves, untrained):
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="minutes of training")
    axes.set(ylabel="PSNR on unseen samples (dB)")
    for name, (minutes, scores) in curves.items():
        axes.plot(minutes, scores, "o-", label=name)
    axes.axhline(untrained, color="C0", linestyle=":", label="csaol_torch, not trained")
    axes.legend()
    axes.grid(alpha=0.3)
    return figure


def main():
    arguments = start(parser(__doc__))
    record, data = Record(arguments.out / "own-data.json"), arguments.data
    curves = {
        "csaol_torch": (MINUTES, record.get("ours", lambda: [ours(data, m) for m in MINUTES]))
    }
    for name, (method, model) in PEERS.items():
        scores = record.get(method, functools.partial(careamics, data, method, model))
        curves[f"CAREamics {name}"] = PEER_MINUTES, list(itertools.accumulate(scores, max))
    untrained, wide = score(cs.denoise, data), (TRAINING[-1:], TESTS[-1:])
    rows = [(n, dict(zip(*curve, strict=True))) for n, curve in curves.items()]
    table(
        ["method", *(f"{minutes} min" for minutes in PEER_MINUTES)],
        ([n, *(f"{s[m]:.2f}" if m in s else "" for m in PEER_MINUTES)] for n, s in rows),
    )
    print(f"\nNoisy: {score(torch.clone, data):.2f} dB. With no training: {untrained:.2f} dB.")
    gain = record.get("widefield", lambda: ours(data, 2, *wide) - score(torch.clone, data, wide[1]))
    print(f"Two minutes on the widefield sample gain {gain:.2f} dB on the other.")
    plots.write(plot(curves, untrained), arguments.out / "own-data.png")


if __name__ == "__main__":
    main()
