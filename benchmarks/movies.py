"""Movies and detectors, simulated from the averages of FMD: motion, patterns, stripes, mosaics
and PSFs. The part `peers` needs `pip install careamics`.
"""

import contextlib
import functools
import io
import tempfile
import time
import warnings
from pathlib import Path

import movie_peers
import movie_scenes as scenes
import numpy as np
import tifffile
from common import Record, images, parser, start, table
from scipy import signal

import csaol_torch as cs
from csaol_torch import cli

FRAMES, SIZE = 16, 160
KINDS = {kind.__name__: kind for kind in scenes.KINDS}
GAIN, READ = 4.0, 3.0
PEER_SAMPLES = slice(None, None, 3)  # one of each kind of microscope


def samples(data):
    paths = sorted((data / "FMD" / "clean").glob("*_1.png"))
    return [cs.read_image(path)[0].double().numpy() for path in paths]


def films(pictures, kind):
    """For each picture, a clean movie of this kind and the generator for its noise."""
    for seed, picture in enumerate(pictures):
        random, other = np.random.default_rng(seed), pictures[(seed + 2) % len(pictures)]
        yield kind(picture, other, FRAMES, SIZE, random), random


def photon_films(pictures, kind):
    return [(c, scenes.photons(c, random, GAIN, READ)) for c, random in films(pictures, kind)]


def middle(picture, size=256):
    top, left = ((length - size) // 2 for length in picture.shape[-2:])
    return picture[..., top : top + size, left : left + size]


def scored(function, pairs):
    """The PSNR for each (clean, noisy), and the processor's mean seconds for one."""
    began = time.process_time()
    results = [function(noisy) for _, noisy in pairs]
    spent = (time.process_time() - began) / len(pairs)
    scores = [cs.psnr(result, clean) for result, (clean, _) in zip(results, pairs, strict=True)]
    return np.array(scores), spent


def as_movie(noisy):
    return cs.denoise(noisy, axes="TYX")


def unaligned(noisy):
    return cs.denoise(noisy, axes="TYX", align=False)


def frame_by_frame(noisy):
    return cs.denoise(noisy, axes="PYX")


def warm_up(pictures):
    _, noisy = photon_films(pictures[:1], scenes.still)[0]
    for function in (as_movie, unaligned, frame_by_frame):
        function(noisy)


def mean_and_least(gains):
    return f"{np.mean(gains):+.2f}", f"{np.min(gains):+.2f}"


def motion(pictures, arguments):
    def row(kind):
        pairs = photon_films(pictures, kind)
        alone, plain = scored(frame_by_frame, pairs)
        (lying, _), (aligned, spent) = scored(unaligned, pairs), scored(as_movie, pairs)
        gains = f"{np.mean(lying - alone):+.2f}", *mean_and_least(aligned - alone)
        return kind.__name__, f"{alone.mean():.2f}", *gains, f"{spent / plain:.2f}"

    warm_up(pictures)
    header = ["movie", "frame by frame, dB", "`align=False`", "no options", "its least"]
    table([*header, "time over frame by frame"], (row(KINDS[name]) for name in arguments.kinds))


def peers(pictures, arguments):
    pairs = photon_films(pictures, scenes.drifting)[PEER_SAMPLES]
    record = Record(arguments.out / "movies.json")

    def measured(function):
        scores, spent = scored(function, pairs)
        return float(scores.mean()), spent

    warm_up(pictures)
    results = {
        "`denoise`": measured(as_movie),
        "`denoise`, frame by frame": measured(frame_by_frame),
        "bm4d, told the noise": record.get(
            "bm4d", lambda: measured(lambda noisy: movie_peers.bm4d(noisy, GAIN, READ))
        ),
        "CAREamics Noise2Void": record.get("n2v", lambda: movie_peers.noise2void(pairs)),
    }
    rows = ((name, f"{score:.2f}", f"{spent:.1f}") for name, (score, spent) in results.items())
    table(["drifting movies", "dB", "seconds a movie"], rows)


def patterns(pictures, arguments):
    """Offsets of σ = 7 under a read noise of σ = 6."""

    def row(kind):
        pairs = [
            (clean, clean + random.normal(0, 6, clean.shape) + random.normal(0, 7, clean.shape[1:]))
            for clean, random in films(pictures, kind)
        ]
        pairs = [(clean, noisy.astype(np.float32)) for clean, noisy in pairs]
        asked = functools.partial(cs.denoise, axes="TYX", fixed_pattern=True)
        alone, plain, removed = (scored(way, pairs)[0] for way in (frame_by_frame, as_movie, asked))
        gains = f"{np.mean(plain - alone):+.2f}", *mean_and_least(removed - alone)
        return kind.__name__, f"{alone.mean():.2f}", *gains

    header = ["with a fixed pattern", "frame by frame, dB", "no options"]
    header += ["`fixed_pattern=True`", "its least"]
    table(header, map(row, (scenes.still, scenes.drifting)))


def stripes(pictures, arguments):
    """Offsets of σ = 7 under a noise of σ = 5."""
    random = np.random.default_rng(0)

    def row(name, cleans, *shapes):
        pairs = []
        for clean in cleans:
            offsets = sum(random.normal(0, 7, shape) for shape in shapes)
            pairs.append((clean, np.float32(clean + offsets + random.normal(0, 5, clean.shape))))
        noisy, plain, removed = (
            scored(function, pairs)[0]
            for function in (np.copy, cs.denoise, lambda y: cs.denoise(y, stripes="auto"))
        )
        means = (f"{scores.mean():.2f}" for scores in (noisy, plain, removed))
        return name, *means, f"{np.min(removed - plain):+.2f}"

    cleans = list(map(middle, pictures))
    photographs = [picture[0].numpy() for picture in images(arguments.data / "BSD68")]
    cases = [
        ("in rows", cleans, (256, 1)),
        ("in columns", cleans, (1, 256)),
        ("in both", cleans, (256, 1), (1, 256)),
        ("none", cleans),
        ("none, in BSD68", photographs),
    ]
    header = ["stripes", "noisy, dB", "no options", '`stripes="auto"`', "its least gain"]
    table(header, (row(*case) for case in cases))


def mosaics(pictures, arguments):
    """Three samples are the three colours."""
    random, pairs = np.random.default_rng(0), []
    for first in range(len(pictures)):
        red, green, blue = (middle(pictures[(first + n) % len(pictures)]) for n in range(3))
        clean = green.copy()
        clean[::2, ::2], clean[1::2, 1::2] = red[::2, ::2], blue[1::2, 1::2]
        pairs.append((clean, scenes.photons(clean, random, GAIN, READ)))

    def apart(noisy):
        result = np.empty_like(noisy)
        for top, left in np.ndindex(2, 2):
            result[top::2, left::2] = cs.denoise(noisy[top::2, left::2])
        return result

    ways = {
        "noisy": np.copy,
        "as one picture": cs.denoise,
        "four planes apart": apart,
        '`mosaic="RGGB"`': lambda noisy: cs.denoise(noisy, mosaic="RGGB"),
    }
    rows = ((name, f"{scored(way, pairs)[0].mean():.2f}") for name, way in ways.items())
    table(["a mosaic", "dB"], rows)


def deblurred(blurred, step, flags, folder):
    """By the command, since only files state their pixel sizes."""
    write_tiff(folder / "in.tif", blurred, step)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        status = cli.main(
            ["deblur", str(folder / "in.tif"), "--out", str(folder / "out.tif"), *flags]
        )
    assert not status
    return cs.read_image(folder / "out.tif")[0]


def write_tiff(path, values, step):
    sizes = {"resolution": (1 / step, 1 / step), "metadata": {"unit": "um"}}
    tifffile.imwrite(path, np.asarray(values, np.float32), imagej=True, **sizes)


def optics(pictures, arguments):
    na, wavelength, step, edge = 0.8, 520, 0.1, 25
    psf = cs.optical_psf(na, wavelength, step, (edge, edge)).numpy()
    kernels = {
        "the true one": (psf, step),
        "at half the pixel size": (
            cs.optical_psf(na, wavelength, step / 2, [2 * edge + 1] * 2),
            step / 2,
        ),
        "centred at its corner": (np.fft.ifftshift(psf), step),
    }
    random, pairs = np.random.default_rng(0), []
    for picture in pictures:
        blurred = middle(signal.fftconvolve(picture, psf, "same"), 128).clip(0)
        pairs.append((middle(picture, 128), scenes.photons(blurred, random, 0.25, 0.5)))

    with tempfile.TemporaryDirectory() as name:
        folder, flags = Path(name), {}
        for number, (title, kernel) in enumerate(kernels.items()):
            write_tiff(folder / f"{number}.tif", *kernel)
            flags[title] = ["--kernel", str(folder / f"{number}.tif")]
        flags["`--na` and `--wavelength`"] = ["--na", str(na), "--wavelength", str(wavelength)]
        scores = {
            title: scored(lambda y, own=own: deblurred(y, step, own, folder), pairs)[0]
            for title, own in flags.items()
        }
    scores["none: the blurred picture"] = scored(np.copy, pairs)[0]
    true = scores["the true one"]
    rows = ((t, f"{each.mean():.2f}", f"{np.min(each - true):+.2f}") for t, each in scores.items())
    table(["the PSF", "dB", "least, over the true one"], rows)


PARTS = {part.__name__: part for part in (motion, patterns, stripes, mosaics, optics, peers)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="of motion")
    chosen = start(options)
    warnings.simplefilter("ignore", cs.NoiseWarning)
    for title in chosen.parts:
        PARTS[title](samples(chosen.data), chosen)
