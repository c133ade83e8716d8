"""The functions for whole files, under one name."""

from .folders import image_files
from .info import ImageInfo
from .reading import MAX_VALUES, image_info, read_image
from .writing import check_format, write_image

__all__ = [
    "MAX_VALUES",
    "ImageInfo",
    "check_format",
    "image_files",
    "image_info",
    "read_image",
    "write_image",
]
