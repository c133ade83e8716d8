"""What a file says about its pixels. An enhanced file says it for each frame."""

from typing import Any

import numpy as np

from ....core.extras import needed
from . import jpeg

# For each element that may hold the pixels, those of its padding value and of that range's limit.
_PADDING = {
    "PixelData": ("PixelPaddingValue", "PixelPaddingRangeLimit"),
    "FloatPixelData": ("FloatPixelPaddingValue", "FloatPixelPaddingRangeLimit"),
    "DoubleFloatPixelData": ("DoubleFloatPixelPaddingValue", "DoubleFloatPixelPaddingRangeLimit"),
}
# The words of ImageType for the parts of a complex signal, and for Dixon's contrasts.
_PARTS = {"M", "P", "R", "I", "MAGNITUDE", "PHASE", "REAL", "IMAGINARY"}
_PARTS |= {"W", "F", "IP", "OP", "WATER", "FAT", "IN_PHASE", "OUT_OF_PHASE"}
_PART_OF_GE = 0x0043, 0x2F, "GEMS_PARM_01"


def library() -> Any:
    return needed("pydicom", "dicom", "DICOM files")


def pixel_element(dataset: Any) -> str | None:
    return next((name for name in _PADDING if name in dataset), None)


def stored_dtype(dataset: Any) -> np.dtype:
    floats = pixel_element(dataset) != "PixelData"
    return library().pixels.utils.pixel_dtype(dataset, as_float=floats).newbyteorder("=")


def frame_count(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def of_frame(dataset: Any, frame: int, group: str, name: str, default: Any = None) -> Any:
    """An attribute from the frame's functional group, the shared one, or the file itself."""
    places = [*dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    places += dataset.get("SharedFunctionalGroupsSequence", [])
    places = [item for place in places for item in place.get(group, [])] + [dataset]
    return next((p.get(name) for p in places if p.get(name) not in (None, "")), default)


def _sides(dataset: Any, frame: int) -> np.ndarray:
    """The directions of the rows and the columns; empty if unknown."""
    sides = of_frame(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient", ())
    return np.array(sides, float)


def position(dataset: Any, frame: int) -> float:
    """Along the normal of the slice; 0 if unknown."""
    if len(offsets := np.atleast_1d(dataset.get("GridFrameOffsetVector") or ())) > frame:
        return float(offsets[frame])
    place = of_frame(dataset, frame, "PlanePositionSequence", "ImagePositionPatient")
    if place is None or not len(sides := _sides(dataset, frame)):
        return 0
    return round(float(np.cross(*sides.reshape(2, 3)) @ np.array(place, float)), 3)


def moment(dataset: Any, frame: int) -> tuple[int, int]:
    """Sorts the frames of one position by their time."""
    index = of_frame(dataset, frame, "FrameContentSequence", "TemporalPositionIndex", 0)
    return int(index), int(dataset.get("InstanceNumber") or 0)


def contrast(dataset: Any, frame: int) -> tuple[Any, ...]:
    """Frames of a series that differ in this are different images, not times."""
    group = "MRImageFrameTypeSequence"
    words = words_of(of_frame(dataset, frame, group, "FrameType") or dataset.get("ImageType"))
    try:
        part_of_ge = str(dataset.get_private_item(*_PART_OF_GE).value)
    except KeyError:
        part_of_ge = None
    return (
        tuple(np.round(_sides(dataset, frame), 2)),
        str(dataset.get("EchoNumbers")),
        of_frame(dataset, frame, "MREchoSequence", "EffectiveEchoTime"),
        of_frame(dataset, frame, group, "ComplexImageComponent"),
        tuple(word for word in words[2:] if word in _PARTS),
        part_of_ge,
    )


def words_of(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def scaling(dataset: Any, frame: int) -> tuple[float, float]:
    """The slope and the intercept."""
    group = "PixelValueTransformationSequence"
    slope = of_frame(dataset, frame, group, "RescaleSlope", 1)
    return float(slope), float(of_frame(dataset, frame, group, "RescaleIntercept", 0))


def padding(dataset: Any) -> tuple[Any, Any] | None:
    """The least and the greatest stored value that is padding."""
    value, limit = (dataset.get(name) for name in _PADDING[pixel_element(dataset) or "PixelData"])
    if value is None:
        return None
    # The cast also mends a negative value that was stored as an unsigned one.
    ends = np.array([value, value if limit is None else limit]).astype(stored_dtype(dataset))
    return ends.min().item(), ends.max().item()


def is_padding(dataset: Any, raw: np.ndarray) -> np.ndarray:
    ends = padding(dataset)
    return (ends[0] <= raw) & (raw <= ends[1]) if ends else np.zeros(raw.shape, bool)


def raw_frames(dataset: Any) -> np.ndarray:
    """(frames, values), as stored."""
    jpeg.register(library())
    return dataset.pixel_array.reshape(frame_count(dataset), -1)
