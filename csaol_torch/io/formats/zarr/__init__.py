"""Zarr arrays and OME-Zarr images, through zarr and ngff-zarr."""

from .pyramid import fill_pyramid, regions
from .reading import NAME, decode, header, opened, owns
from .writing import create, encode, folder_rule, loses, order_of, require_fits, usual_chunks

SUFFIXES = (".zarr",)
HOLDS = ("axes", "spacing", "channel_names")

__all__ = [
    "NAME",
    "create",
    "decode",
    "encode",
    "fill_pyramid",
    "folder_rule",
    "header",
    "loses",
    "opened",
    "order_of",
    "owns",
    "regions",
    "require_fits",
    "usual_chunks",
]
