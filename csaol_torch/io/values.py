"""Put floating values into a file's type, and say what that costs them."""

import warnings
from pathlib import Path

import numpy as np

_MOST_ROUNDING = 0.02, 0.3  # of the light, and of the contrast


def _sample(values: np.ndarray) -> np.ndarray:
    sample = values.flat[:: values.size // 2**17 * 2 + 1].astype(np.float64)
    return sample[np.isfinite(sample)]


def ruined_by_rounding(values: np.ndarray) -> bool:
    """Whether whole numbers miss these values' mean or spread, as with less than a photon."""
    if values.dtype.kind != "f" or not len(sample := _sample(values)):
        return False
    error, (light, contrast) = np.rint(sample) - sample, _MOST_ROUNDING
    lost = abs(error.mean()) > light * np.abs(sample).mean() + 3 * error.std() / len(error) ** 0.5
    return bool(lost or (error.std() > contrast * sample.std() and np.abs(sample).mean() < 10))


def cast(
    values: np.ndarray, dtype: np.dtype, path: Path, nodata: float | None = None
) -> np.ndarray:
    """`values` as `dtype`. No other value is rounded onto `nodata`."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"complex values cannot be written as {dtype}; write a .npy file")
    if np.can_cast(values.dtype, dtype) or dtype.kind == "c":
        return values.astype(dtype, copy=False)
    if dtype.kind == "f":
        return _narrowed(values, dtype, path)
    if not np.isfinite(values).all():
        raise ValueError(f"the {dtype} image {path} cannot hold NaN or infinite values")
    if ruined_by_rounding(values):
        warnings.warn(
            f"rounding to {dtype} loses much of the light or the contrast in {path}; write "
            "float32 to a .tif or .npy file",
            stacklevel=4,
        )
    limits = np.iinfo(dtype)
    rounded = np.rint(values, dtype=np.result_type(values.dtype, dtype, np.float32))
    clipped = np.count_nonzero(rounded < limits.min) + np.count_nonzero(rounded > limits.max)
    warn_of_clipping(int(clipped), limits.min, limits.max, path)
    rounded.clip(limits.min, limits.max, out=rounded)
    if nodata is not None:
        rounded[(rounded == nodata) & (values != nodata)] += 1 if nodata < limits.max else -1
    return rounded.astype(dtype)


def warn_of_clipping(count: int, least: int, most: int, path: Path) -> None:
    if count:
        warnings.warn(f"{count} values were clipped to {least}..{most} in {path}", stacklevel=5)


def _narrowed(values: np.ndarray, dtype: np.dtype, path: Path) -> np.ndarray:
    with np.errstate(over="ignore"):
        stored = values.astype(dtype)
    if count := np.count_nonzero(np.isinf(stored)) - np.count_nonzero(np.isinf(values)):
        raise ValueError(f"{count} values are too large for {dtype} in {path}; write a wider type")
    sample = _sample(values)
    if len(sample) and (sample.astype(dtype) - sample).std() > 0.05 * sample.std() > 0:
        warnings.warn(f"{dtype} loses much of the contrast in {path}", stacklevel=5)
    return stored
