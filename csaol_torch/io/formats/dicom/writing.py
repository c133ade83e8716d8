"""Write copies of a series' files, marked as derived, with new pixels."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...info import ImageInfo
from ...values import warn_of_clipping, whole_numbers
from . import attributes
from .attributes import library
from .reading import SUFFIXES

_STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "IconImageSequence",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
)
_FUNCTIONAL_GROUPS = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"


def require_fits(info: ImageInfo) -> None:
    if "folder" not in info.metadata:
        raise ValueError("DICOM is written only like a DICOM source; write a .nii or .tif file")
    require_together([info])
    if info.dtype not in (info.metadata["stored_dtype"], np.float32):
        raise ValueError(
            f"DICOM keeps its source's type; for {info.dtype} write a .nii or .tif file"
        )
    _rehearse(info.members[0])


def require_together(series: Sequence[ImageInfo]) -> None:
    files = {file for info in series for file in info.members}
    if len(files) > 1 and not folder_rule(series[0]):
        raise ValueError(f"a DICOM series needs a folder, and {series[0].path} names one file")


def _rehearse(file: Path) -> None:
    """Attributes that a reader passes over may still be beyond the writer."""
    try:
        with warnings.catch_warnings(action="ignore"):
            cards = library().dcmread(file, stop_before_pixels=True)
            _derive(cards, library().uid.generate_uid())
            _encoded(cards)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"{file} cannot be written as DICOM again ({cause}); write a .nii or .tif file"
        ) from error


def folder_rule(info: ImageInfo) -> str | None:
    return "merge" if info.metadata["folder"] and info.path.suffix.lower() not in SUFFIXES else None


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    encode_series(path, [(stored, info)])


def encode_series(path: Path, parts: Sequence[tuple[np.ndarray, ImageInfo]]) -> None:
    # By file and number. Several series may share an enhanced file.
    frames: dict[Path, dict[int, np.ndarray]] = {}
    for stored, info in parts:
        planes = stored.reshape(sum(map(len, info.metadata["places"])), -1)
        for file, places in zip(info.members, info.metadata["places"], strict=True):
            frames.setdefault(file, {}).update({number: planes[n] for n, number in places})
    renamed, clipped = dict[str, str](), dict[tuple[int, int], int]()
    for file, planes_of_file in frames.items():
        cards = library().dcmread(file)
        raw = _unscaled(cards, planes_of_file)
        if attributes.stored_dtype(cards).kind != "f":
            least, most = limits = _limits(cards)
            raw = _rounded(cards, raw, file)
            outside = np.count_nonzero((raw < least) | (raw > most))
            clipped[limits] = clipped.get(limits, 0) + int(outside)
            raw = raw.clip(least, most)
        old_uid = cards.get("SeriesInstanceUID")
        _derive(cards, renamed.setdefault(old_uid, library().uid.generate_uid()))
        _set_pixels(cards, raw)
        (path / file.name if path.is_dir() else path).write_bytes(_encoded(cards))
    for limits, count in clipped.items():
        warn_of_clipping(count, *limits, parts[0][1].path)


def _unscaled(cards: Any, planes: dict[int, np.ndarray]) -> np.ndarray:
    """(frames, values) in the file's scale. Frames that are not given stay as they are."""
    raw = []
    for number in range(attributes.frame_count(cards)):
        if number in planes:
            slope, intercept = attributes.scaling(cards, number)
            raw.append((planes[number].astype(np.float64) - intercept) / slope)
        else:
            raw.append(attributes.raw_frames(cards)[number])
    return np.stack(raw)


def _limits(cards: Any) -> tuple[int, int]:
    """A value beyond the stored bits would wrap around in a reader that masks them."""
    signed, bits = cards.PixelRepresentation == 1, cards.BitsStored
    return -(2 ** (bits - 1)) if signed else 0, 2 ** (bits - signed) - 1


def _rounded(cards: Any, raw: np.ndarray, file: Path) -> np.ndarray:
    """No measured pixel becomes padding."""
    if not np.isfinite(raw).all():
        raise ValueError(f"a DICOM file like {file} cannot hold NaN or infinite values")
    least, most = _limits(cards)
    frames = raw.reshape(len(raw), cards.Rows, -1).astype(np.float64)
    rounded = whole_numbers(frames, least, most, [0])[0].reshape(raw.shape)
    if ends := attributes.padding(cards):
        below, above = ends[0] - 1, ends[1] + 1
        was_padding = attributes.is_padding(cards, attributes.raw_frames(cards))
        strayed = attributes.is_padding(cards, rounded.clip(least, most)) & ~was_padding
        upwards = (raw > (below + above) / 2) & (above <= most) | (below < least)
        rounded = np.where(strayed, np.where(upwards, above, below), rounded)
    return rounded


def _derive(cards: Any, series_uid: str) -> None:
    pydicom, old_meta = library(), cards.file_meta
    source = pydicom.Dataset()
    source.ReferencedSOPClassUID = cards.get("SOPClassUID") or old_meta.MediaStorageSOPClassUID
    source.ReferencedSOPInstanceUID = cards.get("SOPInstanceUID")
    cards.SourceImageSequence, cards.SeriesInstanceUID = [source], series_uid
    cards.SOPInstanceUID = old_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
    groups = [group for name in _FUNCTIONAL_GROUPS for group in cards.get(name, ())]
    sequences = [element for group in groups for element in group if element.VR == "SQ"]
    typed = [item for sequence in sequences for item in sequence.value if "FrameType" in item]
    for item in typed:
        item.FrameType = ["DERIVED", *attributes.words_of(item.FrameType)[1:]]
    second = "PRIMARY" if typed else "SECONDARY"  # enhanced images allow no other
    cards.ImageType = ["DERIVED", second, *attributes.words_of(cards.get("ImageType"))[2:]]
    cards.DerivationDescription = "Pixel values written by csaol_torch"
    cards.SeriesDescription = f"{(cards.get('SeriesDescription') or '')[:55]} (csaol)".strip()
    for name in _STALE:
        cards.pop(name, None)


def _set_pixels(cards: Any, raw: np.ndarray) -> None:
    """In the file's byte order, which its other binary attributes keep too."""
    little = cards.file_meta.TransferSyntaxUID.is_little_endian
    dtype, name = attributes.stored_dtype(cards), attributes.pixel_element(cards)
    if cards.BitsAllocated == 1:
        data = np.packbits(raw.astype(bool), bitorder="little").tobytes()
    else:
        data = raw.astype(dtype.newbyteorder("<" if little else ">")).tobytes()
    of_integers = "OB" if dtype.itemsize == 1 else "OW"
    kind = {"FloatPixelData": "OF", "DoubleFloatPixelData": "OD"}.get(name or "", of_integers)
    cards.add_new(name, kind, data + bytes(len(data) % 2))
    if cards.SamplesPerPixel > 1:
        cards.PhotometricInterpretation, cards.PlanarConfiguration = "RGB", 0


def _encoded(cards: Any) -> memoryview:
    if cards.file_meta.TransferSyntaxUID.is_compressed:
        cards.file_meta.TransferSyntaxUID = library().uid.ExplicitVRLittleEndian
    cards.save_as(encoded := io.BytesIO(), enforce_file_format=True)
    return encoded.getbuffer()
