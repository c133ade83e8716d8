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
            dataset = library().dcmread(file, stop_before_pixels=True)
            _derive(dataset, library().uid.generate_uid())
            _encoded(dataset)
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
        dataset = library().dcmread(file)
        raw = _unscaled(dataset, planes_of_file)
        if attributes.stored_dtype(dataset).kind != "f":
            least, most = limits = _limits(dataset)
            raw = _rounded(dataset, raw, file)
            outside = np.count_nonzero((raw < least) | (raw > most))
            clipped[limits] = clipped.get(limits, 0) + int(outside)
            raw = raw.clip(least, most)
        old_uid = dataset.get("SeriesInstanceUID")
        _derive(dataset, renamed.setdefault(old_uid, library().uid.generate_uid()))
        _set_pixels(dataset, raw)
        (path / file.name if path.is_dir() else path).write_bytes(_encoded(dataset))
    for limits, count in clipped.items():
        warn_of_clipping(count, *limits, parts[0][1].path)


def _unscaled(dataset: Any, planes: dict[int, np.ndarray]) -> np.ndarray:
    """(frames, values) in the file's scale. Frames that are not given stay as they are."""
    raw = []
    for number in range(attributes.frame_count(dataset)):
        if number in planes:
            slope, intercept = attributes.scaling(dataset, number)
            raw.append((planes[number].astype(np.float64) - intercept) / slope)
        else:
            raw.append(attributes.raw_frames(dataset)[number])
    return np.stack(raw)


def _limits(dataset: Any) -> tuple[int, int]:
    """A value beyond the stored bits would wrap around in a reader that masks them."""
    signed, bits = dataset.PixelRepresentation == 1, dataset.BitsStored
    return -(2 ** (bits - 1)) if signed else 0, 2 ** (bits - signed) - 1


def _rounded(dataset: Any, raw: np.ndarray, file: Path) -> np.ndarray:
    """No measured pixel becomes padding."""
    if not np.isfinite(raw).all():
        raise ValueError(f"a DICOM file like {file} cannot hold NaN or infinite values")
    least, most = _limits(dataset)
    frames = raw.reshape(len(raw), dataset.Rows, -1).astype(np.float64)
    rounded = whole_numbers(frames, least, most, [0])[0].reshape(raw.shape)
    if ends := attributes.padding(dataset):
        below, above = ends[0] - 1, ends[1] + 1
        was_padding = attributes.is_padding(dataset, attributes.raw_frames(dataset))
        strayed = attributes.is_padding(dataset, rounded.clip(least, most)) & ~was_padding
        upwards = (raw > (below + above) / 2) & (above <= most) | (below < least)
        rounded = np.where(strayed, np.where(upwards, above, below), rounded)
    return rounded


def _derive(dataset: Any, series_uid: str) -> None:
    pydicom, old_meta = library(), dataset.file_meta
    source = pydicom.Dataset()
    source.ReferencedSOPClassUID = dataset.get("SOPClassUID") or old_meta.MediaStorageSOPClassUID
    source.ReferencedSOPInstanceUID = dataset.get("SOPInstanceUID")
    dataset.SourceImageSequence, dataset.SeriesInstanceUID = [source], series_uid
    dataset.SOPInstanceUID = old_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
    groups = [group for name in _FUNCTIONAL_GROUPS for group in dataset.get(name, ())]
    sequences = [element for group in groups for element in group if element.VR == "SQ"]
    typed = [item for sequence in sequences for item in sequence.value if "FrameType" in item]
    for item in typed:
        item.FrameType = ["DERIVED", *attributes.words_of(item.FrameType)[1:]]
    second = "PRIMARY" if typed else "SECONDARY"  # enhanced images allow no other
    dataset.ImageType = ["DERIVED", second, *attributes.words_of(dataset.get("ImageType"))[2:]]
    dataset.DerivationDescription = "Pixel values written by csaol_torch"
    dataset.SeriesDescription = f"{(dataset.get('SeriesDescription') or '')[:55]} (csaol)".strip()
    for name in _STALE:
        dataset.pop(name, None)


def _set_pixels(dataset: Any, raw: np.ndarray) -> None:
    """In the file's byte order, which its other binary attributes keep too."""
    little = dataset.file_meta.TransferSyntaxUID.is_little_endian
    dtype, name = attributes.stored_dtype(dataset), attributes.pixel_element(dataset)
    if dataset.BitsAllocated == 1:
        data = np.packbits(raw.astype(bool), bitorder="little").tobytes()
    else:
        data = raw.astype(dtype.newbyteorder("<" if little else ">")).tobytes()
    of_integers = "OB" if dtype.itemsize == 1 else "OW"
    kind = {"FloatPixelData": "OF", "DoubleFloatPixelData": "OD"}.get(name or "", of_integers)
    dataset.add_new(name, kind, data + bytes(len(data) % 2))
    if dataset.SamplesPerPixel > 1:
        dataset.PhotometricInterpretation, dataset.PlanarConfiguration = "RGB", 0


def _encoded(dataset: Any) -> memoryview:
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        dataset.file_meta.TransferSyntaxUID = library().uid.ExplicitVRLittleEndian
    dataset.save_as(encoded := io.BytesIO(), enforce_file_format=True)
    return encoded.getbuffer()
