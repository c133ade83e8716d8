"""DICOM files and series, through pydicom. A folder's files are grouped by their series."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.extras import needed
from ..info import ImageInfo
from ..units import in_one_unit
from ..values import cast

NAME = "dicom"
SUFFIXES = (".dcm", ".dicom", ".ima")
_STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "IconImageSequence",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
)


def _pydicom() -> Any:
    return needed("pydicom", "dicom", "DICOM files")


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


def _own(cards: Any, group: str, name: str, frame: int = 0, default: Any = None) -> Any:
    """An attribute of the file, or of one frame of an enhanced file."""
    places = [*cards.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    places += cards.get("SharedFunctionalGroupsSequence", [])
    places = [item for place in places for item in place.get(group, [])] + [cards]
    return next((p.get(name) for p in places if p.get(name) not in (None, "")), default)


def _position(cards: Any, frame: int = 0) -> float | None:
    """Along the normal of the slice."""
    place = _own(cards, "PlanePositionSequence", "ImagePositionPatient", frame)
    sides = _own(cards, "PlaneOrientationSequence", "ImageOrientationPatient", frame)
    if place is None or sides is None:
        return None
    return round(float(np.cross(*np.array(sides, float).reshape(2, 3)) @ np.array(place, float)), 3)


def _scalings(cards: Any) -> np.ndarray:
    """(frames, 2): the slope and the intercept."""
    names = {"RescaleSlope": 1, "RescaleIntercept": 0}
    return np.array([
        [float(_own(cards, "PixelValueTransformationSequence", n, f, d)) for n, d in names.items()]
        for f in range(int(cards.get("NumberOfFrames") or 1))
    ])  # fmt: skip


def series(path: Path) -> list[ImageInfo]:
    groups: dict[Any, list[tuple[Path, Any]]] = {}
    others = []
    for file in owns(path) if path.is_dir() else [path]:
        try:
            cards = _pydicom().dcmread(file, defer_size=1024)
        except _pydicom().errors.InvalidDicomError:
            raise ValueError(f"{file.name} is truncated, or is no DICOM file") from None
        if "PixelData" not in cards:
            kind = cards.file_meta.get("MediaStorageSOPClassUID")
            if kind is None or "Image" in kind.name:
                raise ValueError(f"{file.name} is truncated: it has no pixels")
            others.append(f"{file.name}, which is no image")
            continue
        sides = np.round(np.array(cards.get("ImageOrientationPatient") or [], float), 2) + 0
        alone = int(cards.get("NumberOfFrames") or 1) > 1 and file
        key = cards.get("SeriesInstanceUID"), tuple(sides), cards.get("EchoNumbers"), alone
        groups.setdefault(tuple(map(str, key)), []).append((file, cards))
    if not groups:
        raise ValueError("it holds no image")
    return [_header(path, n, files, others) for n, files in enumerate(groups.values())]


def header(path: Path) -> ImageInfo:
    first, *others = series(path)
    if others:
        raise ValueError(f"it holds {1 + len(others)} DICOM series; see open_series")
    return first


def _sorted(files: list[tuple[Path, Any]]) -> tuple[list[tuple[Path, Any]], dict[str, int], float]:
    """The files by time and position, the sizes of those two axes, and the step between slices."""
    files = sorted(files, key=lambda item: int(item[1].get("InstanceNumber") or 0))
    if (frames := int(files[0][1].get("NumberOfFrames") or 1)) > 1:
        gaps = np.diff([_position(files[0][1], frame) or 0 for frame in range(frames)])
        deep = (gaps > 0).all() or (gaps < 0).all() or "GridFrameOffsetVector" in files[0][1]
        return files, {"Z" if deep else "T": frames}, abs(np.median(gaps))
    stacks: dict[float, list[tuple[Path, Any]]] = {}
    for item in files:
        stacks.setdefault(_position(item[1]) or 0, []).append(item)
    if len(counts := {len(stack) for stack in stacks.values()}) > 1:
        raise ValueError("its series is inconsistent: some positions have more slices than others")
    gaps = np.diff(places := sorted(stacks))
    if len(gaps) and np.ptp(gaps) > 0.5 * gaps.min():
        warnings.warn(
            f"the slices beside {files[0][0]} are {gaps.min():g} to {gaps.max():g} mm apart; some "
            "may be missing",
            stacklevel=1,
        )
    times = zip(*(stacks[place] for place in places), strict=True)
    sizes = {"T": counts.pop(), "Z": len(places)}
    step = np.median(gaps) if len(gaps) else 0
    return (
        [item for time in times for item in time],
        {a: n for a, n in sizes.items() if n > 1},
        step,
    )


def _header(path: Path, index: int, files: list[tuple[Path, Any]], lost: list[str]) -> ImageInfo:
    first = files[0][1]
    for file, cards in files:
        if any(cards.get(n) != first.get(n) for n in ("Rows", "Columns", "SamplesPerPixel")):
            raise ValueError(
                f"its series is inconsistent: {file.name} has another size than the rest"
            )
    if first.PhotometricInterpretation == "PALETTE COLOR" or "ModalityLUTSequence" in first:
        raise ValueError("its values are indices into a table, and no measurements")
    files, sizes, step = _sorted(files)
    sizes |= {"Y": first.Rows, "X": first.Columns} | ({"S": 3} if first.SamplesPerPixel > 1 else {})
    scalings = np.concatenate([_scalings(cards) for _, cards in files])
    dtype = _pydicom().pixels.utils.pixel_dtype(first).newbyteorder("=")
    down, across = _own(first, "PixelMeasuresSequence", "PixelSpacing", default=(0, 0))
    spacing, unit = in_one_unit({"Z": (step, "mm"), "Y": (down, "mm"), "X": (across, "mm")})
    metadata: dict[str, Any] = {"folder": path.is_dir(), "stored_dtype": dtype}
    if (padding := first.get("PixelPaddingValue")) is not None:
        metadata["nodata"] = float(np.float32(scalings[0] @ (padding, 1)))
    named = "".join(sizes)
    return ImageInfo(
        path, NAME, np.dtype(np.float32) if (scalings != (1, 0)).any() else dtype,
        tuple(sizes.values()), named if "Z" in named else named.replace("T", "Z"),
        metadata=metadata, named=named, spacing=spacing, unit=unit, series=index,
        kept=("the DICOM attributes",), lost=tuple(lost), members=tuple(file for file, _ in files),
    )  # fmt: skip


def decode(info: ImageInfo) -> np.ndarray:
    planes = []
    for file in info.members:
        try:
            cards = _pydicom().dcmread(file)
            slopes, intercepts = _scalings(cards).T[..., None]
            values = cards.pixel_array.reshape(len(slopes), -1)
        except Exception as error:
            raise ValueError(f"{file.name}: {error}") from error
        planes.append((values * slopes + intercepts).astype(info.dtype))
    return np.concatenate(planes)


def require_fits(info: ImageInfo) -> None:
    if "folder" not in info.metadata:
        raise ValueError("DICOM is written only like a DICOM source; write a .nii or .tif file")
    if len(info.members) > 1 and info.path.suffix.lower() in SUFFIXES:
        raise ValueError(f"a DICOM series needs a folder, and {info.path} names one file")
    if info.dtype not in (info.metadata["stored_dtype"], np.float32):
        raise ValueError(
            f"DICOM keeps its source's type; for {info.dtype} write a .nii or .tif file"
        )


def folder_rule(info: ImageInfo) -> str | None:
    return "merge" if info.metadata["folder"] and info.path.suffix.lower() not in SUFFIXES else None


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    encode_series(path, [(stored, info)])


def encode_series(path: Path, parts: Sequence[tuple[np.ndarray, ImageInfo]]) -> None:
    pydicom, renamed = _pydicom(), dict[str, str]()
    for stored, info in parts:
        for file, values in zip(info.members, stored.reshape(len(info.members), -1), strict=True):
            cards = pydicom.dcmread(file)
            slopes, intercepts = _scalings(cards).T[..., None]
            raw = (values.reshape(len(slopes), -1) - intercepts) / slopes
            raw = cast(raw, info.metadata["stored_dtype"], info.path / file.name)
            _derive(cards, renamed.setdefault(cards.SeriesInstanceUID, pydicom.uid.generate_uid()))
            _set_pixels(cards, raw)
            cards.save_as(
                path / file.name if path.is_dir() else path,
                implicit_vr=False, little_endian=True, enforce_file_format=True,
            )  # fmt: skip


def _derive(cards: Any, series_uid: str) -> None:
    pydicom = _pydicom()
    source = pydicom.Dataset()
    source.ReferencedSOPClassUID = cards.SOPClassUID
    source.ReferencedSOPInstanceUID = cards.SOPInstanceUID
    cards.SourceImageSequence, cards.SeriesInstanceUID = [source], series_uid
    cards.SOPInstanceUID = cards.file_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
    kinds = cards.get("ImageType") or []
    cards.ImageType = ["DERIVED", "SECONDARY", *([] if isinstance(kinds, str) else kinds[2:])]
    cards.DerivationDescription = "Pixel values written by csaol_torch"
    cards.SeriesDescription = f"{(cards.get('SeriesDescription') or '')[:55]} (csaol)".strip()
    for name in _STALE:
        cards.pop(name, None)


def _set_pixels(cards: Any, raw: np.ndarray) -> None:
    shape = (len(raw),) * (len(raw) > 1) + (cards.Rows, cards.Columns)
    colour = cards.SamplesPerPixel > 1
    # A value just beyond the stored bits would wrap around in a reader that masks them.
    signed, bits = raw.dtype.kind == "i", cards.BitsStored
    raw = raw.clip(-(2 ** (bits - 1)) if signed else 0, 2 ** (bits - signed) - 1)
    cards.file_meta.TransferSyntaxUID = _pydicom().uid.ExplicitVRLittleEndian
    frames = cards.get("NumberOfFrames")
    cards.set_pixel_data(
        raw.reshape(shape + (3,) * colour), "RGB" if colour else cards.PhotometricInterpretation,
        bits, generate_instance_uid=False,
    )  # fmt: skip
    if frames:
        cards.NumberOfFrames = frames
