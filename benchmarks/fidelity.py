"""What may be measured after denoising: the heights and times of events, fluxes, widths, ratios,
lifetimes and anisotropy, on simulations and on recordings, beside other methods.

`denoise` gets no option but the axes. A peer is told the true noise where there is one, and the
Gaussian filter gets the width with the least error.
"""

import functools
import time
import warnings

import fidelity_measures as measures
import fidelity_peers as peers
import fidelity_scenes as scenes
import numpy as np
from common import Record, parser, start, table
from matplotlib.figure import Figure

import csaol_torch as cs

SEED = 1  # the method's constants were chosen with 0


def denoise(noisy, axes, **options):
    return cs.denoise(np.float32(noisy), axes=axes, **options).numpy()


class Case:
    """A noisy series, and `measure`, which names and gives the figures of any version of it.

    `error` is what the Gaussian filter's width is chosen by. The noise is `sigma`, or "photons",
    or None if it is unknown.
    """

    def __init__(self, noisy, axes, measure, error, sigma=None, apart="PYX"):
        self.noisy, self.axes, self.apart = np.float32(noisy), axes, apart
        self.measure, self.error, self.sigma = measure, error, sigma

    def methods(self):
        noisy = self.noisy
        width = peers.best_widths(noisy, self.error)
        yield "raw", lambda: noisy
        yield "`denoise`", lambda: denoise(noisy, self.axes)
        yield "`denoise`, one by one", lambda: denoise(noisy, self.apart)
        yield "Gaussian filter", lambda: peers.gaussian(noisy, width)
        yield "MP-PCA", lambda: peers.mppca(noisy, self.sigma)
        if noisy.ndim == 3:
            yield "bm4d", lambda: peers.bm4d(noisy, self.sigma)


def simulated(clean, axes, measure, sigma="photons"):
    random = np.random.default_rng(SEED)
    noisy = random.poisson(clean) if sigma == "photons" else random.normal(clean, sigma)

    def error(result):
        return np.mean((result - clean) ** 2)

    def with_gain(result):
        return {"gain, dB": 10 * np.log10(error(noisy) / error(result))} | measure(result)

    return Case(noisy, axes, with_gain, error, sigma)


def firing(_, **options):
    clean, cells, fired = scenes.calcium(np.random.default_rng(SEED), frames=200, **options)
    true = measures.onsets(clean, cells, fired)
    return simulated(clean, "TYX", lambda x: {"height": measures.onsets(x, cells, fired) / true})


def steps(_):
    """Spots of 2 σ switch on in every run of 24 frames, which averages the noise of one frame."""
    ground, spots = scenes.spots(2)
    on = np.arange(192) % 24 >= 12

    def measure(result):
        heights = measures.heights(result - ground, spots)
        return {"the frame before": heights[11::24].mean(), "its frame": heights[12::24].mean()}

    return simulated(ground + spots * on[:, None, None], "TYX", measure)


def flash(_):
    ground, spots = scenes.spots(4)

    def measure(result):
        heights = measures.heights(result - ground, spots)
        flux, width = measures.flux_and_width(result[10] - ground, spots)
        return {"the frame before": heights[9], "height": heights[10], "flux": flux, "width": width}

    return simulated(ground + spots * (np.arange(48) == 10)[:, None, None], "TYX", measure)


def body(_):
    """Nine bodies of 4 σ, in one band each."""
    ground, bodies = scenes.spectra(), scenes.bodies(12)
    clean = ground + 20 * bodies

    def measure(result):
        kept, leak = measures.kept_and_leaked((result - ground) / 20, bodies)
        return {"contrast": kept, "leak": leak, "error of a ratio": measures.ratio(result, clean)}

    return simulated(clean, "CYX", measure, sigma=5.0)


def lifetimes(_):
    clean = scenes.decays()

    def measure(result):
        errors = 1000 * (measures.lifetimes(result) - measures.lifetimes(clean))
        return {"error, ps": np.sqrt(np.mean(errors**2)), "bias, ps": errors.mean()}

    return simulated(clean, "CYX", measure)


def recording(data, name):
    return cs.open_image(data / "series" / name).read().numpy()


def scanned(data, name):
    """The even rows are denoised, and the odd ones score them."""
    movie = recording(data, name)
    even, odd = movie[:, 0::2], movie[:, 1::2]
    error = functools.partial(measures.held_out_error, odd=odd)
    events = measures.Events.in_movie(odd)

    def measure(result):
        onsets, peaks = events.heights(result) / events.heights(even)
        return {"held-out error": error(result), "onsets": onsets, "peaks": peaks}

    return Case(even, "TYX", measure, error)


def flim(data):
    """The photons are dealt into two halves, and one scores the other."""
    counts = recording(data, "flim.ome.tif").astype(int)
    half = np.random.default_rng(SEED).binomial(counts, 0.5)
    noise = np.mean((2 * half - counts) ** 2) / 2

    def error(result):
        return np.mean((result - (counts - half)) ** 2) - noise

    def measure(result):
        shares = result.sum((1, 2)) / half.sum((1, 2))
        return {
            "gain, dB": 10 * np.log10(noise / error(result)),
            "worst flux": shares[np.abs(shares - 1).argmax()],
        }

    return Case(half, "CYX", measure, error, "photons")


def pines(data):
    """The 108 bands that the others predict best, each scaled from 0 to 1."""
    cube = recording(data, "indian_pines.ome.tif").astype(float)
    cube = (cube - cube.min((1, 2), keepdims=True)) / np.ptp(cube, (1, 2), keepdims=True)
    predictable = np.diag(np.linalg.inv(np.cov(cube.reshape(len(cube), -1))))
    clean = cube[np.sort(predictable.argsort()[-108:])]
    return simulated(clean, "CYX", lambda x: {"PSNR, dB": cs.psnr(x * 255, clean * 255)}, 0.1)


def diffusion(data):
    """Every other direction is denoised. The rest choose the white matter, and score the fit."""
    volumes = np.moveaxis(recording(data, "dwi.nii"), -1, 0)
    tensors = measures.Tensors(volumes, data / "series" / "dwi")

    def measure(result):
        return {"FA": tensors.anisotropy(result), "held-out error": tensors.error(result)}

    return Case(volumes[tensors.used], "TZYX", measure, tensors.error, apart="PZYX")


CASES = {
    "onsets": firing,
    "spikes": functools.partial(firing, decay=0.01),
    "shaking": functools.partial(firing, jitter=1.5),
    "steps": steps,
    "flash": flash,
    "body": body,
    "lifetimes": lifetimes,
    "two-photon": functools.partial(scanned, name="two_photon.ome.tif"),
    "endoscope": functools.partial(scanned, name="endoscope.ome.tif"),
    "video": functools.partial(scanned, name="video.ome.tif"),
    "flim": flim,
    "pines": pines,
    "diffusion": diffusion,
}


def measured(case, method):
    began = time.process_time()
    result = method()
    seconds = time.process_time() - began
    return {name: float(x) for name, x in case.measure(result).items()} | {"seconds": seconds}


def report(name, case, record, skipped):
    denoise(case.noisy[:8], case.axes)  # compiles
    rows = {}
    for title, method in case.methods():
        compute = functools.partial(measured, case, method)
        if title not in skipped:
            slow = title in ("MP-PCA", "bm4d")
            rows[title] = record.get(f"{name}, {title}", compute) if slow else compute()
    cells = ((title, *(f"{x:.3g}" for x in row.values())) for title, row in rows.items())
    table([name, *rows["raw"]], cells)


def plot(path):
    """The mean of one simulated cell, and of the same cell where it spikes."""
    figure = Figure((9, 5), layout="constrained")
    for axes, (title, decay) in zip(
        figure.subplots(2, sharex=True), {"transients": 8, "spikes": 0.01}.items(), strict=True
    ):
        random = np.random.default_rng(SEED)
        clean, cells, fired = scenes.calcium(random, frames=200, decay=decay)
        noisy, cell = np.float32(random.poisson(clean)), cells[fired.sum(1).argmax()] > 0.9
        width = peers.best_widths(noisy, lambda x, clean=clean: np.mean((x - clean) ** 2))
        lines = {
            "raw": (noisy, "0.75"),
            "truth": (clean, "k"),
            "Gaussian filter": (peers.gaussian(noisy, width), "C0"),
            "denoise": (denoise(noisy, "TYX"), "C3"),
        }
        for label, (movie, colour) in lines.items():
            axes.plot(movie[:, cell][:, ::6].mean(1), color=colour, label=label, linewidth=1)
        axes.set(ylabel=f"{title}: photons a pixel")
    axes.set(xlabel="frame")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--parts", nargs="*", choices=CASES, default=list(CASES))
    options.add_argument("--skip", nargs="+", choices=["MP-PCA", "bm4d"], default=[])
    arguments = start(options)
    warnings.simplefilter("ignore", cs.NoiseWarning)
    plot(arguments.out / "traces.png")
    kept = Record(arguments.out / "fidelity.json")
    for part in arguments.parts:
        report(part, CASES[part](arguments.data), kept, arguments.skip)
