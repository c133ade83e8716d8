"""DICOM files and series, through pydicom. A folder's files are grouped by their series."""

from .reading import NAME, SUFFIXES, decode, header, mask, owns, series
from .writing import encode, encode_series, folder_rule, require_fits, require_together

__all__ = [
    "NAME",
    "SUFFIXES",
    "decode",
    "encode",
    "encode_series",
    "folder_rule",
    "header",
    "mask",
    "owns",
    "require_fits",
    "require_together",
    "series",
]
