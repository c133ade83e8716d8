"""Other methods for movies of photon counts, as (frames, rows, columns)."""

import statistics
import tempfile
import time

import numpy as np
import peers
import torch

import csaol_torch as cs

MINUTES, LOOKS = 3, 6


def bm4d(noisy, gain, read):
    """After the true noise's variance-stabilising transform, and back by its unbiased inverse."""
    noisy = torch.from_numpy(noisy)[None]
    noise = cs.denoise_with_report(noisy, noise=(gain, read**2), strength=0).noises[0]
    return noise.invert(peers.bm4d(noise.stabilize(noisy), 1.0).float())[0]


def noise2void(pairs, minutes=MINUTES):
    """One network for the frames of all (clean, noisy) movies, scored now and then as it trains.

    Returns its best PSNR, and the processor's seconds of training for each movie.
    """
    from careamics import CAREamist, config
    from lightning.pytorch import Callback, seed_everything

    frames, scores = np.concatenate([noisy for _, noisy in pairs]), []
    mean, spread = float(frames.mean()), float(frames.std())

    def score(net, clean, noisy):
        result = net((torch.from_numpy(noisy)[:, None] - mean) / spread)[:, 0] * spread + mean
        return cs.psnr(result, clean)

    class Clock(Callback):
        spent = 0.0

        def on_train_batch_start(self, *_):
            self.began = time.process_time()

        @torch.no_grad()
        def on_train_batch_end(self, trainer, module, *_):
            self.spent += time.process_time() - self.began
            if self.spent > 60 * minutes * (len(scores) + 1) / LOOKS:
                scores.append(statistics.mean(score(module.model.eval(), *p) for p in pairs))
                module.model.train()
                trainer.should_stop = len(scores) == LOOKS

    seed_everything(0)
    settings = config.create_advanced_n2v_config(
        experiment_name="movies", data_type="array", axes="SYX", num_workers=0,
        patch_size=(64, 64), batch_size=8, num_epochs=10_000, optimizer_params={"lr": 1e-3},
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        options = {"work_dir": folder, "callbacks": [Clock()], "enable_progress_bar": False}
        CAREamist(settings, **options).train(train_data=frames)
    return max(scores), 60 * minutes / len(pairs)
