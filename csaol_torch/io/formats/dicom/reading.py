"""Gather frames into series, sort them by time and position, and read them."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...info import ImageInfo
from ...units import in_one_unit
from . import attributes
from .attributes import library

NAME = "dicom"
SUFFIXES = (".dcm", ".dicom", ".ima")


class _Frame(NamedTuple):
    file: Path
    dataset: Any
    number: int


def _is_dicom(path: Path) -> bool:
    """Scanners often name their files by numbers alone."""
    if path.name.startswith(".") or path.name == "DICOMDIR" or not path.is_file():
        return False
    if path.suffix[1:].isalpha():
        return path.suffix.lower() in SUFFIXES
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def owns(path: Path) -> list[Path]:
    return list(filter(_is_dicom, sorted(path.iterdir()) if path.is_dir() else [path]))


def series(path: Path) -> list[ImageInfo]:
    groups: dict[Any, list[_Frame]] = {}
    others = []
    for file in owns(path) if path.is_dir() else [path]:
        try:
            dataset = library().dcmread(file, defer_size=1024)
        except library().errors.InvalidDicomError:
            raise ValueError(f"{file.name} is truncated, or is no DICOM file") from None
        if not attributes.pixel_element(dataset):
            kind = dataset.file_meta.get("MediaStorageSOPClassUID")
            if kind is None or "Image" in kind.name:
                raise ValueError(f"{file.name} is truncated: it has no pixels")
            others.append(f"{file.name}, which is no image")
            continue
        count = attributes.frame_count(dataset)
        home = file if count > 1 else dataset.get("SeriesInstanceUID")
        for number in range(count):
            key = home, attributes.contrast(dataset, number)
            groups.setdefault(key, []).append(_Frame(file, dataset, number))
    if not groups:
        raise ValueError("it holds no image")
    return [_header(path, n, frames, others) for n, frames in enumerate(groups.values())]


def header(path: Path) -> ImageInfo:
    first, *others = series(path)
    if others:
        raise ValueError(f"it holds {1 + len(others)} DICOM series; see open_series")
    return first


def _sorted(frames: list[_Frame]) -> tuple[list[_Frame], dict[str, int], float]:
    """The frames by time and position, the sizes of those two axes, and the step between slices."""
    stacks: dict[float, list[_Frame]] = {}
    for frame in sorted(frames, key=lambda each: attributes.moment(each.dataset, each.number)):
        stacks.setdefault(attributes.position(frame.dataset, frame.number), []).append(frame)
    in_one_file = attributes.frame_count(frames[0].dataset) > 1
    if len(counts := {len(stack) for stack in stacks.values()}) > 1:
        if in_one_file:
            return frames, {"T": len(frames)}, 0
        raise ValueError("its series is inconsistent: some positions have more slices than others")
    gaps = np.diff(places := sorted(stacks))
    if len(gaps) and np.ptp(gaps) > 0.5 * gaps.min():
        warnings.warn(
            f"the slices beside {frames[0].file} are {gaps.min():g} to {gaps.max():g} mm apart; "
            "some may be missing",
            stacklevel=1,
        )
    if in_one_file and list(stacks) == places[::-1]:
        places.reverse()  # a file's own direction is kept
    times = zip(*(stacks[place] for place in places), strict=True)
    sizes = {axis: n for axis, n in (("T", counts.pop()), ("Z", len(places))) if n > 1}
    return [frame for time in times for frame in time], sizes, np.median(gaps) if len(gaps) else 0


def _header(path: Path, index: int, frames: list[_Frame], lost: list[str]) -> ImageInfo:
    first = frames[0].dataset
    for file, dataset, _ in frames:
        if any(dataset.get(n) != first.get(n) for n in ("Rows", "Columns", "SamplesPerPixel")):
            raise ValueError(
                f"its series is inconsistent: {file.name} has another size than the rest"
            )
    if first.PhotometricInterpretation == "PALETTE COLOR" or "ModalityLUTSequence" in first:
        raise ValueError("its values are indices into a table, and no measurements")
    frames, sizes, step = _sorted(frames)
    sizes |= {"Y": first.Rows, "X": first.Columns} | ({"S": 3} if first.SamplesPerPixel > 1 else {})
    down, across = attributes.of_frame(
        first, frames[0].number, "PixelMeasuresSequence", "PixelSpacing", (0, 0)
    )
    spacing, unit = in_one_unit({"Z": (step, "mm"), "Y": (down, "mm"), "X": (across, "mm")})
    files = {frame.file: frame.dataset for frame in frames}
    stored = np.result_type(*set(map(attributes.stored_dtype, files.values())))
    scaled = any(attributes.scaling(dataset, number) != (1, 0) for _, dataset, number in frames)
    dtype = np.dtype(np.float32) if scaled and stored.kind != "f" else stored

    # For each member: where its frames go in the image, and their numbers in the file.
    places: dict[Path, list[tuple[int, int]]] = {file: [] for file in files}
    for place, frame in enumerate(frames):
        places[frame.file].append((place, frame.number))
    metadata = {"folder": path.is_dir(), "stored_dtype": stored, "places": list(places.values())}
    metadata |= _missing(frames, dtype)
    kept = ["the DICOM attributes"] + ["the padding"] * ("padded" in metadata)
    named = "".join(sizes)
    axes = named if "Z" in named else named.replace("T", "Z")
    return ImageInfo(
        path, NAME, dtype, tuple(sizes.values()), axes, metadata=metadata, named=named,
        spacing=spacing, unit=unit, series=index, kept=tuple(kept), lost=tuple(lost),
        members=tuple(files),
    )  # fmt: skip


def _missing(frames: list[_Frame], dtype: np.dtype) -> dict[str, Any]:
    """Padding of one value is the image's nodata. A range, or a value per slice, needs a mask."""
    values = set()
    for _, dataset, number in frames:
        slope, intercept = attributes.scaling(dataset, number)
        values |= {dtype.type(slope * end + intercept) for end in attributes.padding(dataset) or ()}
    if len(values) > 1:
        return {"padded": True}
    return {"nodata": float(values.pop())} if values else {}


def _gathered(info: ImageInfo, dtype: Any, convert: Callable[..., np.ndarray]) -> np.ndarray:
    """`convert(dataset, number, raw)` of each frame, in the image's order."""
    image = np.empty(info.stored_shape, dtype)
    planes = image.reshape(sum(map(len, info.metadata["places"])), -1)
    for file, places in zip(info.members, info.metadata["places"], strict=True):
        try:
            raw = attributes.raw_frames(dataset := library().dcmread(file))
        except Exception as error:
            raise ValueError(f"{file.name}: {error}") from error
        for place, number in places:
            planes[place] = convert(dataset, number, raw[number])
    return image


def decode(info: ImageInfo) -> np.ndarray:
    def scaled(dataset: Any, number: int, raw: np.ndarray) -> np.ndarray:
        slope, intercept = attributes.scaling(dataset, number)
        return raw.astype(np.float64) * slope + intercept

    return _gathered(info, info.dtype, scaled)


def mask(info: ImageInfo) -> np.ndarray | None:
    if "padded" not in info.metadata:
        return None
    return _gathered(info, bool, lambda dataset, _, raw: ~attributes.is_padding(dataset, raw))
