"""Real sensors' noise: `denoise` with no options, beside peers that are told the true noise."""

import functools
import statistics

import peers
from common import Record, parser, start, table, timed

import csaol_torch as cs
from csaol_torch.io.folders import paired_files

# Each folder, and the one on which the peers' setting is chosen. They take too long for the last.
SETS = {"FMD": "FMD", "CC15": "PolyU-Canon", "PolyU-Canon": None}


def pairs(folder):
    files = paired_files([folder / "noisy"], folder / "clean").items()
    return [tuple(map(cs.read_image, pair)) for pair in files]


def gains(method, problems):
    """For each pair the PSNR before and after, and the seconds."""
    method(*(image[:, :128, :128] for image in problems[0]))
    rows = []
    for noisy, clean in problems:
        result, time = timed(functools.partial(method, noisy, clean))
        rows.append((cs.psnr(noisy, clean), cs.psnr(result.clamp(0, 255), clean), time))
    return rows


def at_speed(noisy, _, speed):
    return cs.denoise(noisy, model=speed)


def means(noisy, clean, setting):
    return peers.non_local_means(noisy, float((noisy - clean).std()), setting)


PEERS = {
    "bm3d, true spectrum": (peers.bm3d_informed, (0.8, 1, 1.25, 1.6)),
    "non-local means, true σ": (means, (0.4, 0.6, 0.9, 1.3, 2)),
}


def best_setting(method, settings, folder):
    every = pairs(folder)
    crops = [[image[:, 128:384, 128:384] for image in pair] for pair in every[:: len(every) // 4]]
    scores = [gains(functools.partial(method, setting=value), crops) for value in settings]
    return max(zip((sum(row[1] for row in rows) for rows in scores), settings, strict=True))[1]


def rows(arguments):
    record = Record(arguments.out / "real-noise.json")
    for title, tuning in SETS.items():
        problems = pairs(arguments.data / title)
        found = {"`denoise(y)`": gains(lambda noisy, _: cs.denoise(noisy), problems)}
        for speed in ("fast", "best") if tuning else ():
            found[f'`model="{speed}"`'] = gains(functools.partial(at_speed, speed=speed), problems)
        for peer, (method, settings) in PEERS.items() if tuning else ():
            search = functools.partial(best_setting, method, settings, arguments.data / tuning)
            tuned = functools.partial(method, setting=record.get(f"{peer} on {tuning}", search))
            found[peer] = record.get(f"{peer}: {title}", functools.partial(gains, tuned, problems))
        for method, scores in found.items():
            before, after, time = map(statistics.mean, zip(*scores, strict=True))
            least = min(row[1] - row[0] for row in scores)
            yield title, f"{before:.2f}", method, f"{after:.2f}", f"{least:+.2f}", f"{time:.2f}"


if __name__ == "__main__":
    header = ["set", "noisy dB", "method", "dB", "least gain", "seconds an image"]
    table(header, rows(start(parser(__doc__))))
