"""tifffile reads what it can of a damaged file. Here a missing part is an error."""

import math
import struct
from typing import Any
from xml.etree import ElementTree

import tifffile

from ...info import ImageInfo
from . import tags


def require_description(file: tifffile.TiffFile) -> None:
    """Writers put the description last, so a cut file loses the meaning of its pages first."""
    if not file.pages:
        return
    page, handle, layout = file.pages.first, file.filehandle, file.tiff
    handle.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    entries = struct.iter_unpack(layout.tagheaderformat, handle.read(count * layout.tagsize))
    listed = [code for code, *_ in entries if code in tags.ESSENTIAL]
    for code in listed:
        if len(page.tags.getall(code) or ()) < listed.count(code):
            name = tifffile.TIFF.TAGS.get(code, code)
            raise ValueError(f"it is truncated or damaged: its {name} is missing")
    if "<OME" in page.description[:1000]:
        try:
            ElementTree.fromstring(page.description)
        except ElementTree.ParseError as error:
            raise ValueError(f"its OME-XML is truncated or damaged: {error}") from error


def require_pixels(file: tifffile.TiffFile, found: list[Any], info: ImageInfo) -> None:
    if missing := [path.name for path in info.members if not path.exists()]:
        raise ValueError(f"{len(missing)} of the files it belongs with are missing: {missing[0]}")
    handle, layout = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset or 0)
    link = handle.read(layout.offsetsize)
    promised = (file.imagej_metadata or {}).get("images", 1)
    slices = math.prod(
        n for n, a in zip(info.stored_shape, info.axes, strict=True) if a not in "YXS"
    )
    if link != bytes(layout.offsetsize) or slices < promised:
        raise ValueError("it is truncated: some of its pages are missing")
    # GDAL leaves out tiles that are all nodata, on purpose.
    sparse = "the georeference" in info.kept or info.nodata is not None
    for each in found:
        if each.dataoffset is not None:
            if each.dataoffset + each.nbytes > each.keyframe.parent.filehandle.size:
                raise ValueError("it is truncated: some of its pixels are missing")
            continue
        for page in each.pages:
            if page is None:
                raise ValueError("some of the planes that its description lists are missing")
            pieces = list(zip(page.dataoffsets, page.databytecounts, strict=False))
            whole = sparse or all(offset and size for offset, size in pieces)
            if not whole or len(pieces) < math.prod(page.keyframe.chunked):
                raise ValueError("some of its strips or tiles are missing")
