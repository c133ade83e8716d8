"""One-line results, errors and warnings."""

import contextlib
import sys

from tqdm import tqdm

MISTAKES = (ValueError, OSError, MemoryError)


def report(kind: str, problem: object) -> None:
    text = str(problem) or type(problem).__name__
    if isinstance(problem, OSError) and problem.filename:
        text = f"{problem.filename}: {problem.strerror}"
    lines = (line.strip() for line in text.splitlines())
    tqdm.write(f"csaol: {kind}: {' '.join(lines)}", file=sys.stderr)


def say(line: str) -> None:
    """Print without tearing a progress bar. A reader that has left must not cost the result."""
    with contextlib.suppress(BrokenPipeError):
        tqdm.write(line, file=sys.stdout)
