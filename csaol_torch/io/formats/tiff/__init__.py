"""TIFF files and stacks, with the metadata of ImageJ, OME and GeoTIFF, through tifffile."""

from .reading import decode, header, opened, series
from .writing import encode, encode_series, loses, require_fits

NAME = "tiff"
SUFFIXES = (".tif", ".tiff", ".btf", ".lsm", ".dng")
ONLY_READ = {".lsm": ".ome.tif", ".dng": ".tif"}
HOLDS = (
    "alpha", "samples", "axes", "spacing", "channel_names", "dpi", "icc_profile", "nodata",
    "mosaic", "order",
)  # fmt: skip

__all__ = [
    "decode",
    "encode",
    "encode_series",
    "header",
    "loses",
    "opened",
    "require_fits",
    "series",
]
