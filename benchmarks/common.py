"""What the benchmarks share: arguments, timing, test images and tables."""

import argparse
import json
import platform
import statistics
import time
from pathlib import Path

import torch

import csaol_torch as cs
from csaol_torch.core.files import atomic
from csaol_torch.io.images import image_files


def parser(description, data=True):
    options = argparse.ArgumentParser(description=description)
    if data:
        options.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    options.add_argument("--out", type=Path, default=Path("results"), help="for plots and records")
    options.add_argument("--threads", type=int, default=torch.get_num_threads())
    return options


def start(options):
    """Parse the arguments, give every library the same threads, and say what the machine is."""
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    try:
        from threadpoolctl import threadpool_limits

        threadpool_limits(arguments.threads)
    except ImportError:  # it comes with the peers, and only they need it
        pass
    name = torch.cpu.get_capabilities().get("cpu_name", platform.processor())
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{name} ({capability}), {arguments.threads} threads, torch {torch.__version__}")
    return arguments


def timed(function):
    """The result of one call, and its seconds."""
    began = time.perf_counter()
    result = function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - began


def seconds(function, budget=1.0):
    """The median time of a call, after one to warm up, over at least three and `budget` seconds."""
    timed(function)
    times = []
    while len(times) < 3 or sum(times) < budget:
        times.append(timed(function)[1])
    return statistics.median(times)


def seconds_in_turn(functions, rounds=5):
    """Each function's median time, over rounds of all. A machine's drift then reaches all alike."""
    times = {name: [timed(function)[1]] for name, function in functions.items()}  # the warm-up
    for _ in range(rounds):
        for name, function in functions.items():
            times[name] += [timed(function)[1] for _ in range(1 + 4 * (times[name][-1] < 1))]
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def images(folder):
    return [cs.read_image(path) for path in image_files(folder)]


def mean_psnr(restore, cleans, sigma):
    """The mean PSNR of `restore(noisy)`; image number i gets the noise of seed i."""
    return statistics.mean(
        cs.psnr(restore(cs.add_noise(clean, sigma, seed=seed)), clean)
        for seed, clean in enumerate(cleans)
    )


class Record:
    """Slow results, kept in a JSON file so that a stopped run continues. Delete it to restart."""

    def __init__(self, path):
        self.path, self.entries = path, json.loads(path.read_text()) if path.exists() else {}

    def get(self, key, compute):
        if key not in self.entries:
            self.entries[key] = compute()
            with atomic(self.path) as temporary:
                temporary.write_text(json.dumps(self.entries))
        return self.entries[key]


def validation(data):
    """The images of Train400 that `train_denoiser` holds out. Whatever is tuned, is tuned here."""
    return [cs.read_image(path) for path in image_files(data / "Train400")[20::20]]


def table(header, rows):
    """Print a Markdown table, a row at a time, and return its text."""
    lines = []

    def emit(cells):
        lines.append("| " + " | ".join(map(str, cells)) + " |")
        print(lines[-1], flush=True)

    print()
    emit(header)
    emit(["---"] * len(header))
    for row in rows:
        emit(row)
    return "\n".join(lines)
