"""PNG, JPEG, BMP and WebP, through Pillow; 16-bit PNG through libpng, since Pillow drops bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from ..info import ImageInfo

NAME = "picture"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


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
        kept = ("dpi",) if picture.mode in ("CMYK", "P") else ("dpi", "icc_profile")
        return ImageInfo(
            path,
            "picture",
            np.dtype(np.uint16 if ";16" in raw else np.uint8),
            (picture.height, picture.width, (1 if grey else 3) + alpha),
            "YXS",
            alpha,
            # The base class reads the header only; the PNG class would decode the pixels first.
            Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1),
            {key: picture.info[key] for key in kept if picture.info.get(key)},
        )


def decode(info: ImageInfo) -> np.ndarray:
    if info.dtype == np.uint16:
        return imagecodecs.png_decode(info.path.read_bytes())
    with _open(info.path) as picture:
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


def encode(path: Path, stored: np.ndarray, info: ImageInfo) -> None:
    stored = np.ascontiguousarray(stored[..., 0] if stored.shape[2] == 1 else stored)
    if stored.dtype == np.uint16 and stored.ndim == 3:
        path.write_bytes(imagecodecs.png_encode(stored))
    else:
        Image.fromarray(stored).save(
            path, quality=95, subsampling=0, lossless=True, **info.metadata
        )
