"""Train the estimator of the noise power spectrum, on the training pictures under simulated noise.

Examples are kept in OUT in parts of a thousand pictures, so a stopped run continues.
"""

import numpy as np
import torch
import torch.nn.functional as F
from inputs import images, parser
from noise_examples import example
from safetensors.torch import save_file

from csaol_torch.core import cosines
from csaol_torch.noise import blocks, spectrum_estimator
from csaol_torch.noise.components import components_of
from csaol_torch.noise.level_functions import fit_level_functions

WIDTH = 160  # hidden units
BINS = cosines.CELLS  # frequency bins along an axis
GROUPS = 8  # of blocks, each with a spectrum of its own among the features
ASYMMETRY = 0.3  # an underestimate costs 1 + this, and an overestimate 1 − this
JITTER = 0.2  # the σ of the noise on the whitened features
DROPOUT = 0.1
FLOOR = 4e-3  # of the noise's power; what lies below it changes no picture


def labelled(pictures, channels, random):
    """Rows of inputs, and of the true log-spectrum, its white level, and whether it is white."""
    noisy, clean, noise, white = example(pictures, channels, random)
    tiles = blocks.tiles_of([torch.from_numpy(noisy)], [None])
    fitted = fit_level_functions(tiles, None)
    if not fitted or None in fitted.bins or not (parts := components_of(tiles, fitted)):
        return None
    # The label's level is the factor that gives the fitted level function the true total variance.
    pairs = zip(fitted.families, torch.from_numpy(clean).double(), strict=True)
    levels = torch.stack(
        [level_function.deviation(x).square().mean() for level_function, x in pairs]
    )
    levels = levels.mean().expand(channels) if fitted.shared else levels
    noise = (
        torch.from_numpy(noise - noise.mean((1, 2), keepdims=True)) / levels.sqrt()[:, None, None]
    )
    spectra = cosines.spectrum_of(
        torch.tensordot(torch.from_numpy(parts.basis), noise, 1).float(), 2
    )
    power = (spectra * cosines.shares(2)).sum((1, 2))[:, None]
    spectra = power.expand(-1, BINS**2) if white else spectra.flatten(1) + FLOOR * power.mean()
    units = torch.tensor([found.unit for found in parts.found])[:, None]
    labels = torch.cat([(spectra / units).log(), (power / units).log(), 0 * power + white], 1)
    rows = spectrum_estimator.inputs(parts.found, parts.colour, parts.steepness)
    return np.hstack([rows, labels.float().numpy()]) if labels.isfinite().all() else None


def part(data, path, index):
    if not path.exists():
        grey, colour = (
            [x.numpy() / 255 for x in images(data / n)] for n in ("Train400", "McMaster")
        )
        # Part 0 has only the pictures that training holds out.
        grey = [x for n, x in enumerate(grey) if (n % 20 == 0 and n > 0) == (index == 0)]
        sources, random = {1: grey + colour, 3: grey + colour * 8}, np.random.default_rng(index)
        found = [labelled(sources[c], c, random) for c in random.choice([1, 3], 1000, p=[0.6, 0.4])]
        np.save(path, np.vstack([rows for rows in found if rows is not None]))
    return torch.from_numpy(np.load(path))


def transposed(table):
    """The same examples, had the pictures been transposed."""
    bins = torch.arange(BINS**2).reshape(BINS, BINS).T.flatten()
    columns = torch.arange(table.shape[1])
    for first in [*range(0, GROUPS * BINS**2, BINS**2), len(columns) - BINS**2 - 2]:
        columns[first : first + BINS**2] = first + bins
    return table[:, columns]


def losses(weights, rows, labels, dropout=0.0):
    """Asymmetric Laplace likelihoods, whose best guess is a quantile.

    Correlated noise that is underestimated is kept as texture, which costs a picture much more than
    an equal overestimate does. So the spectrum's quantile lies above the median.
    """
    spectrum, level, white = labels.split([BINS**2, 1, 1], 1)
    power, error, white_level, odds = spectrum_estimator.predict(weights, rows, dropout)
    counts = cosines.shares(2).flatten().sqrt().float()
    gaps = spectrum - power
    miss = ((gaps.abs() + ASYMMETRY * gaps) * counts / counts.sum()).sum(1, keepdim=True)
    found = torch.where(odds > 0, (white_level - level).abs(), miss).detach()
    return {
        "spectrum": (miss * (1 - 0.6 * white) / (0.3 + error.detach().exp())).mean(),
        "level": (white * (white_level - level).abs() / (0.08 + error.detach().exp())).mean() / 2,
        "kind": F.binary_cross_entropy_with_logits(odds, white) / 2,
        "error": ((found + 0.02) / error.exp() + error).mean() / 10,
    }


def train(table, held_out, epochs):
    torch.manual_seed(0)
    inputs = table.shape[1] - BINS**2 - 2
    rows, labels = torch.cat([table, transposed(table)]).split([inputs, BINS**2 + 2], 1)
    # Whitened inputs let the small differences between neighbouring bins count.
    mean, (values, vectors) = rows.mean(0), torch.linalg.eigh(rows.T.double().cov())
    whitening = (vectors * (values.clamp(min=0) + 0.1) ** -0.4).float()
    sizes = {"first": (inputs, WIDTH), "second": (WIDTH, WIDTH), "third": (WIDTH, WIDTH)}
    weights = {}
    for name, size in (sizes | {"last": (WIDTH, BINS**2 + 3)}).items():
        weights[name], weights[f"{name}_bias"] = torch.nn.Linear(*size).parameters()
    rows, steps = (rows - mean) @ whitening, epochs * (len(rows) // 256)
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, steps, pct_start=0.05)
    for step in range(1, steps + 1):
        batch = torch.randint(len(rows), (256,))
        optimizer.zero_grad()
        jittered = rows[batch] + JITTER * torch.randn(len(batch), inputs)
        sum(losses(weights, jittered, labels[batch], DROPOUT).values()).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
        schedule.step()
        if step % (steps // 4) == 0:
            seen = losses(weights, rows[:9999], labels[:9999])
            unseen = losses(
                weights, (held_out[:, :inputs] - mean) @ whitening, held_out[:, inputs:]
            )
            print(step, *(f"{n} {seen[n].item():.3f}/{v.item():.3f}" for n, v in unseen.items()))
    weights = {name: weight.detach() for name, weight in weights.items()}
    weights["first"] = (weights["first"] @ whitening.T).half().float()
    weights["first_bias"] = weights["first_bias"] - weights["first"] @ mean
    return {name: w if w.ndim == 1 else w.half() for name, w in weights.items()}


def main():
    options = parser(__doc__)
    options.add_argument("--parts", type=int, default=45)
    options.add_argument("--epochs", type=int, default=30)
    arguments = options.parse_args()
    (folder := arguments.out / "noise-examples").mkdir(parents=True, exist_ok=True)
    held_out, *parts = (
        part(arguments.data, folder / f"{n}.npy", n) for n in range(arguments.parts + 1)
    )
    save_file(
        train(torch.cat(parts), held_out, arguments.epochs),
        arguments.out / spectrum_estimator.WEIGHTS.name,
    )


if __name__ == "__main__":
    main()
