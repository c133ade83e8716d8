"""PNG, JPEG, BMP and WebP, through Pillow; 16-bit PNG through libpng, since Pillow drops bits."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from ..info import ImageInfo

NAME = "picture"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
HOLDS = ("alpha", "samples", "dpi", "icc_profile")
_OWN = {"exif": "the EXIF tags", "xmp": "the XMP record", "text": "the text"}
_ORIENTATION = ExifTags.Base.Orientation


@contextmanager
def _open(path: Path) -> Iterator[ImageFile.ImageFile]:
    # Pillow's own size limit is below what users bring; `read_image` has one.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        picture = Image.open(path, formats=("PNG", "JPEG", "BMP", "WEBP"))
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    with picture:
        yield picture


def header(path: Path) -> ImageInfo:
    with _open(path) as picture:
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save its frames as a TIFF stack")
        raw = str(picture.tile[0].args) if picture.format == "PNG" else ""
        grey = picture.mode in ("1", "L", "LA", "I", "I;16") or raw.startswith("LA")
        if picture.mode == "P" and picture.palette:
            step = len(picture.palette.rawmode or picture.palette.mode)
            colours = bytes(picture.palette.palette)
            grey = colours[0::step] == colours[1::step] == colours[2::step]
        alpha = picture.has_transparency_data
        # The base class reads the header only; the PNG class would decode the pixels first.
        exif = Image.Image.getexif(picture)
        orientation = exif.pop(_ORIENTATION, 1)
        metadata = _metadata(picture, exif, orientation, grey)
        return ImageInfo(
            path,
            "picture",
            np.dtype(np.uint16 if ";16" in raw else np.uint8),
            (picture.height, picture.width, (1 if grey else 3) + alpha),
            "YXS",
            alpha,
            orientation,
            metadata,
            kept=tuple(name for key, name in _OWN.items() if key in metadata),
        )


def _metadata(picture: Any, exif: Any, orientation: int, grey: bool) -> dict[str, Any]:
    info, metadata = picture.info, {}
    if info.get("dpi") and round(info["dpi"][0]) not in (0, 1, 72, 96):
        metadata["dpi"] = info["dpi"][:: -1 if orientation > 4 else 1]
    # A profile is for the stored colours, and these modes are converted.
    if info.get("icc_profile") and picture.mode != "CMYK" and not (picture.mode == "P" and grey):
        metadata["icc_profile"] = info["icc_profile"]
    if exif:
        metadata["exif"] = exif.tobytes()
    if info.get("xmp") and picture.format != "PNG":
        metadata["xmp"] = re.sub(rb'(tiff:Orientation(="|>))\d', rb"\g<1>1", info["xmp"])
    text = {key: value for key, value in info.items() if isinstance(value, str)}
    if text := {key: v for key, v in text.items() if not key.startswith("Raw profile")}:
        metadata["text"] = text
    return metadata


def decode(info: ImageInfo) -> np.ndarray:
    if info.dtype == np.uint16:
        return imagecodecs.png_decode(info.path.read_bytes())
    with _open(info.path) as picture:
        if picture.mode in ("1", "L") and info.has_alpha:  # one shade is the transparent one
            shades = np.asarray(picture.convert("L"))
            return np.dstack([shades, (shades != picture.info["transparency"]) * np.uint8(255)])
        return np.asarray(picture.convert(_MODES[info.stored_shape[2]]))


def require_fits(info: ImageInfo) -> None:
    suffix = info.path.suffix.lower()
    depths = ("uint8", "uint16") if suffix == ".png" else ("uint8",)
    advice = "write a .tif or .npy file"
    if info.spatial_dims != 2 or info.channels not in (1, 3):
        raise ValueError(f"{suffix} cannot hold an image of shape {info.shape}; {advice}")
    if info.dtype.name not in depths:
        raise ValueError(f"{suffix} cannot hold {info.dtype.name} values; {advice}")
    if info.has_alpha and suffix not in (".png", ".webp"):
        raise ValueError(f"{suffix} cannot hold the alpha channel; write a .png or .tif file")


def _writable(info: ImageInfo) -> set[str]:
    """The keys of the metadata that this file can take."""
    suffix = info.path.suffix.lower()
    if info.dtype == np.uint16 and info.stored_shape[2] > 1:
        return set()
    keys = {".png": "dpi icc_profile exif text", ".bmp": "dpi", ".webp": "icc_profile exif xmp"}
    return set(keys.get(suffix, "dpi icc_profile exif xmp").split())


def loses(info: ImageInfo) -> list[str]:
    names = {"dpi": "the print resolution", "icc_profile": "the colour profile", **_OWN}
    return [names[key] for key in names if key in info.metadata.keys() - _writable(info)]


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    stored = np.ascontiguousarray(stored[..., 0] if stored.shape[2] == 1 else stored)
    if stored.dtype == np.uint16 and stored.ndim == 3:
        path.write_bytes(imagecodecs.png_encode(stored))
    else:
        options = {key: info.metadata[key] for key in _writable(info) & info.metadata.keys()}
        options["pnginfo"] = PngImagePlugin.PngInfo()
        for key, value in options.pop("text", {}).items():
            options["pnginfo"].add_text(key, value)
        # Given a file, Pillow's encoders do not notice a short write.
        kind, encoded = Image.registered_extensions()[path.suffix.lower()], io.BytesIO()
        options |= {"quality": 95, "subsampling": 0, "lossless": True}
        Image.fromarray(stored).save(encoded, kind, **options)
        path.write_bytes(encoded.getbuffer())
