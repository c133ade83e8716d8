"""Put floating values into a file's type, and say what that costs them."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from .info import SPATIAL

_FLUX_ERROR = 0.01  # of a band's flux; about what the denoisers keep it to
_CONTRAST_ERROR = 0.3  # of a band's standard deviation
_LEAST_CONTRAST = 0.02  # counts; a band that varies less is constant
_FAINT = 10  # counts; a brighter band without contrast is flat, and loses nothing to rounding
_FEWEST_VALUES = 64  # in a smaller band, rounding errors do not average out anyway
_PEAK_EXCESS = 0.05  # of the type's range; a denoiser overshoots saturated areas by less


def band_axes(axes: str) -> list[int]:
    """The places of the letters that count bands: channels, samples, times and positions."""
    return [place for place, letter in enumerate(axes) if letter not in SPATIAL]


def _bands(values: np.ndarray, channel_axes: Sequence[int]) -> Iterator[np.ndarray]:
    """A view for each index along `channel_axes`."""
    moved = np.moveaxis(values, channel_axes, range(len(channel_axes)))
    return (moved[(*index, ...)] for index in np.ndindex(moved.shape[: len(channel_axes)]))


def _measured(band: np.ndarray, nodata: float | None) -> np.ndarray:
    valid = np.isfinite(band) if nodata is None else np.isfinite(band) & (band != nodata)
    found = band.ravel() if valid.all() else band[valid]
    return found.astype(np.result_type(band.dtype, np.float32), copy=False)


def ruined_by(
    values: np.ndarray,
    dtype: npt.DTypeLike,
    channel_axes: Sequence[int],
    nodata: float | None = None,
) -> bool:
    """Whether rounding and clipping to an integer `dtype` cost a band its flux, contrast or peaks.

    Each index along `channel_axes` is a band, and is judged on its own. NaN and `nodata` do not
    count. False if `values` are no floats, or `dtype` is no integer type.

    >>> faint = np.stack([np.full((9, 9), 200.3), np.full((9, 9), 0.3)])
    >>> ruined_by(faint, "uint8", [0]), ruined_by(faint[:1], "uint8", [0])
    (True, False)
    """
    if values.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return False
    limits = np.iinfo(np.dtype(dtype).name)
    least, most = float(limits.min), float(limits.max)
    for band in _bands(values, channel_axes):
        wanted = _measured(band, nodata)
        if loses_peaks(wanted, dtype) or _loses_contrast(wanted):
            return True
        if _loses_flux(wanted, np.rint(wanted).clip(least, most)):
            return True
    return False


def _loses_flux(wanted: np.ndarray, stored: np.ndarray) -> bool:
    """No whole numbers come closer to a sum than half a count."""
    error = abs((stored - wanted).sum(dtype=np.float64))
    allowed = max(_FLUX_ERROR * float(np.abs(wanted).sum(dtype=np.float64)), 0.5)
    return wanted.size >= _FEWEST_VALUES and bool(error > allowed)


def _loses_contrast(wanted: np.ndarray) -> bool:
    if wanted.size < _FEWEST_VALUES or np.abs(wanted).mean(dtype=np.float64) >= _FAINT:
        return False
    error = (np.rint(wanted) - wanted).std()
    return bool(error > max(_CONTRAST_ERROR * float(wanted.std()), _LEAST_CONTRAST))


def loses_peaks(wanted: np.ndarray, dtype: npt.DTypeLike) -> bool:
    """By the flux-weighted mean of the excess, which one stray value in a bright area is not."""
    limits = np.iinfo(np.dtype(dtype).name)
    least, most = float(limits.min), float(limits.max)
    excess = (wanted[wanted > most].astype(np.float64) - most) / (most - least)
    return bool(np.square(excess).sum() > _PEAK_EXCESS * excess.sum())


def cast(
    values: np.ndarray,
    dtype: np.dtype,
    path: Path,
    nodata: float | None = None,
    channel_axes: Sequence[int] = (0,),
) -> np.ndarray:
    """`values` as `dtype`, by `whole_numbers`. No other value is rounded onto `nodata`."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"complex values cannot be written as {dtype}; write a .npy file")
    if np.can_cast(values.dtype, dtype) or dtype.kind == "c":
        return values.astype(dtype, copy=False)
    if dtype.kind == "f":
        return _narrowed(values, dtype, path)
    if not np.isfinite(values).all():
        raise ValueError(f"the {dtype} image {path} cannot hold NaN or infinite values")
    values = values.astype(np.result_type(values.dtype, dtype, np.float32), copy=False)
    limits = np.iinfo(dtype)
    rounded, diffused = whole_numbers(values, limits.min, limits.max, channel_axes, nodata)
    measured = (_measured(band, nodata) for band in _bands(values, channel_axes))
    if diffused or any(map(_loses_contrast, measured)):
        warnings.warn(
            f"rounding to {dtype} loses much of the contrast of a faint band in {path}; write "
            "float32 to a .tif or .npy file",
            stacklevel=4,
        )
    clipped = np.count_nonzero(rounded < limits.min) + np.count_nonzero(rounded > limits.max)
    warn_of_clipping(int(clipped), limits.min, limits.max, path)
    rounded.clip(limits.min, limits.max, out=rounded)
    if nodata is not None:
        rounded[(rounded == nodata) & (values != nodata)] += 1 if nodata < limits.max else -1
    return rounded.astype(dtype)


def whole_numbers(
    values: np.ndarray,
    least: int,
    most: int,
    channel_axes: Sequence[int],
    nodata: float | None = None,
) -> tuple[np.ndarray, bool]:
    """The nearest ones, but by error diffusion in each band that would lose flux that way.

    Also returns whether there was such a band. Values that round to beyond `least` and `most` are
    left there, for the caller to clip.
    """
    rounded, diffused = np.rint(values), False
    pairs = zip(_bands(values, channel_axes), _bands(rounded, channel_axes), strict=True)
    for band, stored in pairs:
        held = (stored >= least) & (stored <= most) & (band != nodata)
        if _loses_flux(band[held], stored[held]):
            stored[held] = _diffused(np.where(held, band, least), least)[held]
            diffused = True
    return rounded, diffused


def _diffused(band: np.ndarray, least: int) -> np.ndarray:
    """Error diffusion along the Z-order curve of each plane, as a rounded cumulative sum.

    Each value goes to one of its two neighbouring integers, and each aligned square of 2ⁿ pixels
    keeps its sum to a count. An undershoot below `least` is taken from all the fractions alike.
    """
    planes = band.reshape(-1, *(1, *band.shape)[-2:])
    order = _z_order(*planes.shape[1:])
    along = planes.reshape(len(planes), -1)[:, order].astype(np.float64)
    below = np.floor(along).clip(min=least)
    fractions = (along - below).clip(min=0)
    share = max((along - below).sum(), 0) / (fractions.sum() or 1)
    carried = np.diff(np.floor(fractions.cumsum() * share + 0.5), prepend=0)
    result = np.empty_like(below)
    result[:, order] = below + carried.reshape(below.shape)
    return result.reshape(band.shape)


def _z_order(rows: int, columns: int) -> np.ndarray:
    """The flat indices of a plane, sorted by the interleaved bits of their row and column."""

    def spread(size: int) -> np.ndarray:
        bits = np.arange(size.bit_length())
        return (np.arange(size)[:, None] >> bits & 1) @ 4**bits

    return np.argsort(2 * spread(rows)[:, None] + spread(columns), axis=None)


def clipped_to(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """`values` without those that an integer type cannot hold, and how many those were."""
    if dtype.kind not in "iu" or values.dtype.kind != "f":
        return values, 0
    limits, rounded = np.iinfo(dtype), np.rint(values)
    beyond = np.isfinite(values) & ((rounded < limits.min) | (rounded > limits.max))
    return np.where(beyond, values.clip(limits.min, limits.max), values), int(beyond.sum())


def clipping_note(count: int, least: int, most: int, path: Path) -> str:
    return f"{count} values were clipped to {least}..{most} in {path}"


def warn_of_clipping(count: int, least: int, most: int, path: Path) -> None:
    if count:
        warnings.warn(clipping_note(count, least, most, path), stacklevel=5)


def _narrowed(values: np.ndarray, dtype: np.dtype, path: Path) -> np.ndarray:
    with np.errstate(over="ignore"):
        stored = values.astype(dtype)
    if count := np.count_nonzero(np.isinf(stored)) - np.count_nonzero(np.isinf(values)):
        raise ValueError(f"{count} values are too large for {dtype} in {path}; write a wider type")
    sample = _measured(values.flat[:: values.size // 2**17 * 2 + 1], None).astype(np.float64)
    if len(sample) and (sample.astype(dtype) - sample).std() > 0.05 * sample.std() > 0:
        warnings.warn(f"{dtype} loses much of the contrast in {path}", stacklevel=5)
    return stored
