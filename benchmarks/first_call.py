"""How long a new process takes, beside one that only imports torch. Nothing is cached on disk."""

import functools
import subprocess
import sys
import tempfile

from common import parser, seconds_in_turn, start, table
from skimage import data

import csaol_torch as cs

COMMANDS = {
    'python -c "import torch"': ["-c", "import torch"],
    "csaol denoise": ["-m", "csaol_torch", "denoise", "a.png", "--out", "b.png", "--device", "cpu"],
    "csaol demo": ["-m", "csaol_torch", "demo", "--device", "cpu"],
}

if __name__ == "__main__":
    start(parser(__doc__, data=False))
    with tempfile.TemporaryDirectory() as folder:
        cs.write_image(f"{folder}/a.png", cs.add_noise(data.camera(), 25).clamp(0, 255))
        run = functools.partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        calls = {n: functools.partial(run, [sys.executable, *line]) for n, line in COMMANDS.items()}
        times = seconds_in_turn(calls, 3)
    unit = next(iter(times.values()))
    rows = ((f"`{name}`", f"{time:.1f}", f"{time / unit:.1f}") for name, time in times.items())
    table(["command", "seconds", "times the first"], rows)
