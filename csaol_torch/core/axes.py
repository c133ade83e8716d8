"""The letters that name an image's axes."""

from collections.abc import Sequence

MEANINGS = "T (time), Z, Y, X, C (channels), S (colour samples) and P (separate images)"


def checked(axes: str, shape: Sequence[int]) -> str:
    """`axes` in capitals, if they can name an array of this shape."""
    axes = axes.upper()
    if unknown := set(axes) - set("TZYXCSP"):
        raise ValueError(f"the axes {axes!r} have the letter {min(unknown)}; there are {MEANINGS}")
    if len(axes) != len(shape):
        raise ValueError(f"the axes {axes!r} are {len(axes)}, but the shape is {tuple(shape)}")
    if any(axes.count(letter) > 1 for letter in "TZYXS") or "X" not in axes:
        raise ValueError(f"the axes {axes!r} must have X, and none of T, Z, Y, X and S twice")
    return axes


def completed(axes: str, shape: Sequence[int], known: str) -> str:
    """`axes` for this shape, where they may leave out the samples and the axes of length 1.

    >>> completed("tyx", (1, 9, 5, 7, 3), "CZYXS")
    'PTYXS'
    """
    for skip_ones, skip_samples in ((False, False), (True, False), (False, True), (True, True)):
        skipped = [
            "P" if skip_ones and size == 1 else "S" if skip_samples and letter == "S" else None
            for size, letter in zip(shape, known, strict=True)
        ]
        if skipped.count(None) == len(axes):
            given = iter(axes)
            return checked("".join(letter or next(given) for letter in skipped), shape)
    return checked(axes, shape)
