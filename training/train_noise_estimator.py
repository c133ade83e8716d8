"""Train the estimator of the blind fit, on the training pictures under simulated noise.

Examples are kept in OUT in parts of a thousand pictures, so a stopped run continues.
"""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from inputs import images, parser
from noise_examples import example
from noise_labels import Labels, labelled, squared_errors
from safetensors.torch import save_file

from csaol_torch.core import cosines
from csaol_torch.noise import estimator
from csaol_torch.noise.features import Features

WIDTH, BIN_WIDTH = 128, 32  # hidden units, and those for a bin of brightness
NETWORKS = 6  # in the ensemble
PICTURES = {1: 680, 3: 320}  # in a part, by their channels
BATCH = {1: 200, 3: 70}
ASYMMETRY = 0.3  # a spectrum that is too low costs 1 + this, and one too high 1 − this
HARM_WEIGHT = {1: 7, 3: 2}  # a decibel that is lost weighs this much more than one that is gained
GRAVE = 3  # dB; a loss beyond this weighs little more, or a rare one would forbid every gain
CORRELATED = {1: 2, 3: 5}  # correlated noise is so much commoner in use than in the examples
HARM = 0.3  # dB; a greater loss is to get a warning
OWN_GRAIN = 8  # times the error of rounding: the noise that a clean colour photograph has already
VARIES = 2  # σ that differs by more than this factor over the frame is to get a map
DECAY = 0.5  # of the weights
JITTER = 0.3  # the σ of the noise on the whitened features


def training_pictures(data, held_out):
    """Every twentieth picture is held out."""
    found = [x.byte().numpy() for x in images(data / "BSDS400") + 3 * images(data / "McMaster")]
    return found[:400:20] if held_out else [x for n, x in enumerate(found) if n % 20 or n >= 400]


def simulate(pictures, path, seed):
    random, tables = np.random.default_rng(seed), {}
    for channels, count in PICTURES.items():
        found = filter(None, (labelled(example(pictures, channels, random)) for _ in range(count)))
        columns = zip(*([*features, *labels] for features, labels in found), strict=True)
        tables[channels] = [torch.from_numpy(np.stack(column)).half() for column in columns]
    torch.save(tables, temporary := path.with_suffix(".part"))
    temporary.rename(path)


def transposed(features, labels):
    """The same examples, had the pictures been transposed."""

    def flipped(bins, axis):
        edge = math.isqrt(bins.shape[axis])
        return bins.index_select(axis, torch.arange(edge**2).view(edge, edge).T.flatten())

    return (
        features._replace(
            spectra=features.spectra.mT, steps=features.steps[..., [1, 0, 2, 3, 4], :]
        ),
        labels._replace(spectrum=flipped(labels.spectrum, -1), detail=flipped(labels.detail, -2)),
    )


class Examples:
    """Those with one number of channels, in half precision."""

    def __init__(self, parts, channels):
        self.columns = [torch.cat(c) for c in zip(*(part[channels] for part in parts), strict=True)]
        self.shares = cosines.basis(channels).square().float()

    def __len__(self):
        return len(self.columns[0])

    def pair(self, numbers, transpose):
        """The features and the labels."""
        columns, count = [column[numbers].float() for column in self.columns], len(Features._fields)
        pair = Features(*columns[:count]), Labels(*columns[count:])
        return transposed(*pair) if transpose else pair

    def take(self, numbers, transpose=False):
        """The estimator's rows, and that pair."""
        features, labels = self.pair(numbers, transpose)
        return estimator.inputs(features, self.shares), features, labels


def decibels(estimate, labels):
    """The rise of the picture's error if the level is removed, if the spectrum is, and if the
    chosen one is; each is (pictures, components). The others are as chosen, and so colours count
    by their share of the error."""
    options = estimate.level.expand_as(estimate.spectrum), estimate.spectrum
    told = torch.stack(options).detach() + estimate.shrinkage.movedim(-1, 0)[..., None]
    before, after = squared_errors(told.clamp(-30, 15), labels)
    chosen = torch.where(estimate.choice[..., 0] > 0, *after.detach())
    total = chosen.sum(1, keepdim=True)
    errors = (total - chosen).clamp(min=0) + torch.cat([after, chosen[None]])
    return 10 * (errors / before.sum(1, keepdim=True)).log10()


def cost(rise, channels):
    """Of a rise of the error, in dB. A fall counts in full."""
    harm = GRAVE * ((rise - HARM / 2).relu() / GRAVE).log1p()
    return rise.clamp(max=HARM / 2) + (1 + HARM_WEIGHT[channels]) * harm


def losses(estimate, labels, features):
    """A grain may be noise or picture, so only the shrinkage learns from it."""
    clear = (labels.cause != estimator.CAUSES.index("grain")) | (labels.white == 0)
    gaps, shares = labels.spectrum - estimate.spectrum, cosines.shares(2).flatten().sqrt().float()
    miss = (gaps.abs() + ASYMMETRY * gaps) @ (shares / shares.sum())[:, None]
    level_miss = (estimate.level - labels.spectrum[..., -1:]).abs()

    # The error is in each component's own unit, which `squared_errors` must not mix.
    units = features.log_units[..., None]
    own_grain = (labels.cause == estimator.CAUSES.index("texture")) * (len(units[0]) == 3)
    absolute = labels._replace(
        spectrum=labels.spectrum + units,
        detail=labels.detail + units[..., None],
        rounding=labels.rounding + units + own_grain * math.log(OWN_GRAIN),
    )
    shifted = estimate._replace(level=estimate.level + units, spectrum=estimate.spectrum + units)
    *options, rise = decibels(shifted, absolute)
    white, correlated = (cost(each, len(units[0])) for each in options)
    odds = estimate.choice[..., 0].sigmoid().clamp(0.02, 0.98)
    curve_miss, cause = (estimate.curve - labels.curve).abs(), labels.cause.long().flatten()
    prior = torch.where(labels.white == 0, CORRELATED[len(units[0])], 1.0)
    prior, entropy = prior / prior.mean(), F.binary_cross_entropy_with_logits
    error = prior[..., 0] * (odds * white + (1 - odds) * correlated)
    return {
        "spectrum": 2 * (clear * (1 - 0.9 * labels.white) * ((miss + 0.3).log() + miss / 2)).mean(),
        "level": (labels.white * ((level_miss + 0.05).log() + level_miss / 2)).mean() / 2,
        "white": entropy(estimate.white, labels.white, clear * prior),
        "curve": ((curve_miss + 0.02) / estimate.errors + estimate.errors.log()).mean() / 2,
        "error": error.sum(1).mean() / 4 / len(units[0]) ** 0.5,
        "choice": entropy(estimate.choice, labels.white, prior) / 4,
        "harm": entropy(estimate.harm[..., 0], (rise > HARM).float(), prior[..., 0]),
        "varies": 2 * entropy(estimate.varies, (labels.spread > VARIES).float()),
        "cause": F.cross_entropy(estimate.causes.flatten(0, 1), cause) / 3,
    }, rise[:, 0]


def initial_weights(inputs, features):
    spectra, quantiles, steps, floors, _, _, bins = (part.shape[2:] for part in features)
    layers = {
        "first": (inputs, WIDTH),
        "second": (WIDTH, WIDTH),
        "second_out": (WIDTH, WIDTH),
        "third": (WIDTH, WIDTH),
        "third_out": (WIDTH, WIDTH),
        "groups": (WIDTH, spectra[0] * cosines.CELLS),
        "spectrum": (WIDTH, cosines.CELLS**2),
        "floors": (WIDTH, sum(map(math.prod, (quantiles, steps, floors)))),
        "last": (WIDTH, 7 + len(estimator.CAUSES)),
        "curves": (WIDTH, estimator.CANDIDATES + 1),
        "context": (WIDTH, BIN_WIDTH),
        "bin": (bins[-1], BIN_WIDTH),
        "bin_second": (BIN_WIDTH, BIN_WIDTH),
        "bin_last": (BIN_WIDTH, 2),
    }
    weights = {}
    for name, sizes in layers.items():
        for suffix, rows in ("", sizes[0]), ("_bias", 1):
            bound = sizes[0] ** -0.5
            weights[name + suffix] = (
                torch.empty(rows, sizes[1]).uniform_(-bound, bound).requires_grad_()
            )
    return weights


def whitening_of(sets):
    """The rows' mean, and a matrix that lets small differences between neighbouring bins count."""
    some = [each.take(slice(8000), flip)[0] for each in sets.values() for flip in (False, True)]
    rows = torch.cat([batch.flatten(0, 1) for batch in some])
    values, vectors = torch.linalg.eigh(rows.T.cov().double())
    return rows.mean(0), (vectors * (values.clamp(min=0) + 0.05) ** -0.4).float()[:, values > 0.004]


def train(sets, steps, seeds):
    """Yields a network's weights for each seed. `sets` has the `Examples` by their channels."""
    mean, whitening = whitening_of(sets)
    whitened = {}
    for (channels, each), flip in itertools.product(sets.items(), (False, True)):
        batches = (each.take(numbers, flip)[0] for numbers in torch.arange(len(each)).split(4096))
        whitened[channels, flip] = torch.cat([((x - mean) @ whitening).half() for x in batches])
    for seed in seeds:
        torch.manual_seed(seed)
        weights = initial_weights(whitening.shape[1], sets[1].take(slice(1))[1])
        jitter = JITTER * torch.randn(2**14, whitening.shape[1])
        optimizer = torch.optim.AdamW(weights.values(), weight_decay=DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.05)
        for step in range(steps):
            optimizer.zero_grad()
            for channels, each in sets.items():
                numbers, flip = torch.randint(len(each), (BATCH[channels],)), bool(step % 2)
                features, labels = each.pair(numbers, flip)
                rows = whitened[channels, flip][numbers].float()
                rows += jitter[torch.randint(len(jitter), rows.shape[:2])]
                estimate = estimator.predict(weights, rows, features, each.shares)
                found, _ = losses(estimate, labels, features)
                (sum(found.values()) * len(numbers) / BATCH[1]).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)
            optimizer.step()
            schedule.step()
        yield folded(weights, mean, whitening)


def folded(weights, mean, whitening):
    """The weights for rows that are not whitened, with the matrices in half precision."""
    weights = {name: weight.detach() for name, weight in weights.items()}
    weights["first"] = (whitening @ weights["first"]).half().float()
    weights["first_bias"] = weights["first_bias"] - mean @ weights["first"]
    return {name: w if name.endswith("_bias") else w.half() for name, w in weights.items()}


def report(weights, examples):
    rows, features, labels = examples.take(slice(3000))
    weights = {name: weight.float() for name, weight in weights.items()}
    found, rise = losses(
        estimator.predict(weights, rows, features, examples.shares), labels, features
    )
    shares = (f"over {limit} dB {(rise > limit).float().mean():.2%}" for limit in (0.5, 3))
    print(
        *(f"{n} {v:.3f}" for n, v in found.items()), f"gain {-rise.mean():.2f}", *shares, flush=True
    )


def main():
    options = parser(__doc__)
    options.add_argument("--parts", type=int, default=186)
    options.add_argument("--steps", type=int, default=6500)
    arguments = options.parse_args()
    (folder := arguments.out / "noise-examples").mkdir(parents=True, exist_ok=True)
    pictures = {held_out: training_pictures(arguments.data, held_out) for held_out in (False, True)}
    paths = [folder / f"{seed}.pt" for seed in range(arguments.parts)]
    for seed, path in enumerate(paths):
        if not path.exists():
            simulate(pictures[seed < 4], path, seed)
    parts = [torch.load(path) for path in paths]
    held_out, sets = ({c: Examples(some, c) for c in PICTURES} for some in (parts[:4], parts[4:]))
    torch.set_flush_denormal(True)
    networks = []
    for weights in train(sets, arguments.steps, range(NETWORKS)):
        networks.append(weights)
        for examples in held_out.values():
            report(weights, examples)
    ensemble = {name: torch.stack([each[name] for each in networks]) for name in networks[0]}
    save_file(ensemble, arguments.out / estimator.WEIGHTS.name)


if __name__ == "__main__":
    main()
