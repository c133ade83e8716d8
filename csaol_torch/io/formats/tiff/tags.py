"""What a TIFF says besides its pixels, in the form in which a new file takes it over."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...units import in_one_unit
from . import cfa, geo, lsm, ome

_GDAL_METADATA = 42112
_GEOREFERENCE = {33550, 33922, 34264, 34735, 34736, 34737, 50844}
# Texts, the position on the page, XMP and IPTC. None of them depends on how the pixels are stored.
_NOTES = {269, 271, 272, 285, 286, 287, 306, 315, 316, 700, 33432, 33723, _GDAL_METADATA}
# Tags above 1000 that are rewritten or read in another way.
_HANDLED = {32997, 32998, 34412, 34675, 50674, 50838, 50839, geo.NODATA, *cfa.TAGS}
_MICROMETRES = {2: 25400, 3: 1e4, 4: 1e3, 5: 1}  # in each ResolutionUnit
_LARGEST_PIXEL = 5  # µm; a coarser resolution is a printer's or a scanner's
_LAYOUT_KEYS = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")
# Without one of these, a file would be misread or lose its meaning.
ESSENTIAL = {270, 320, *_HANDLED, *_GEOREFERENCE, _GDAL_METADATA}


def orientation(page: Any) -> int:
    """A DNG has it on its preview, which comes first."""
    of_first = page.parent.pages.first.tags.valueof("Orientation", 1)
    return int(page.tags.valueof("Orientation", of_first))


def described(file: tifffile.TiffFile, found: list[Any]) -> dict[str, Any]:
    """The fields of an `ImageInfo` for these series."""
    page, path = found[0].keyframe, Path(file.filehandle.path)
    metadata, kept, lost = _of_page(page)
    steps: dict[str, Any] = {}
    members = []
    if file.is_ome and found[0].kind == "ome":
        indices = [file.series.index(each) for each in found]
        own, steps, names = ome.described(file.ome_metadata or "", indices)
        metadata |= own
        members = [path.with_name(name) for name in names] if len(names) > 1 else []
        kept.append("the OME metadata")
    elif file.is_imagej:
        entries = {k: v for k, v in (file.imagej_metadata or {}).items() if k not in _LAYOUT_KEYS}
        metadata["imagej"], steps = entries, _imagej_steps(entries, metadata["options"])
        if page.colormap is not None:
            metadata["colormap"] = page.colormap
        kept += imagej_extras(entries)
    elif file.is_lsm:
        sizes = file.lsm_metadata or {}
        steps = {axis: (sizes[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "ZYX"}
        steps["T"], metadata["foreign"] = (sizes.get("TimeIntervall", 0), "s"), True
        metadata["optics"] = lsm.optics(sizes)
        lost.append("the microscope's settings")
    elif file.is_shaped:
        own = (file.shaped_metadata or [{}])[min(file.series.index(found[0]), len(file.series) - 1)]
        metadata["shaped"] = {
            k: v for k, v in own.items() if k not in ("shape", "axes", "truncated")
        }
        kept += ["the description"] * bool(metadata["shaped"])
    elif file.is_ome:
        lost.append("the OME metadata in another file")
    elif page.description:
        metadata["description"] = page.description
        kept.append("the description")
    beside, masks = geo.sidecars(path), [each for each in file.series if each.keyframe.is_mask]
    mask = masks[0].asarray() != 0 if masks else geo.mask(beside)
    if mask is not None and mask.shape == (page.imagelength, page.imagewidth):
        metadata["mask"] = mask
        kept.append("the mask")
    if len(found[0].levels) > 1:
        lost.append("the reduced resolutions")
    if (nodata := geo.nodata(page, beside)) is not None:
        metadata["nodata"] = nodata
    if beside.keys() - {".msk"}:
        metadata["sidecars"] = beside
        kept.append("the georeference")
    spacing, unit = in_one_unit({a: step for a, step in steps.items() if a in found[0].axes})
    return {
        "metadata": metadata, "spacing": spacing, "unit": unit,
        "kept": tuple(kept), "lost": tuple(lost), "members": tuple(members),
        "orientation": orientation(page), "mosaic": cfa.pattern(page, orientation(page)),
    }  # fmt: skip


def _of_page(page: Any) -> tuple[dict[str, Any], list[str], list[str]]:
    resolution = page.resolution[:: -1 if orientation(page) > 4 else 1]
    unit = page.resolutionunit if "XResolution" in page.tags else tifffile.RESUNIT.NONE
    options: dict[str, Any] = {"resolution": resolution, "resolutionunit": unit}
    options["software"] = page.software.encode() or False
    if page.compression != tifffile.COMPRESSION.NONE:
        options["compression"] = "zlib"
    if page.is_tiled and len(page.tile) == 2:
        options["tile"] = page.tile
    metadata: dict[str, Any] = {"options": options, "tags": []}
    if page.resolutionunit == tifffile.RESUNIT.INCH and resolution[0] not in (1, 72, 96):
        metadata["dpi"] = resolution
    if unit in _MICROMETRES and min(resolution) > _MICROMETRES[unit] / _LARGEST_PIXEL:
        across, down = (_MICROMETRES[unit] / count for count in resolution)
        metadata["pixel_size"] = {"Y": down, "X": across}
    if page.iccprofile:
        metadata["icc_profile"] = page.iccprofile
    kept, lost = [], []
    for tag in page.tags:
        if tag.code in _GEOREFERENCE | _NOTES:
            code, kind, count, value, _ = tag.astuple()
            if code == _GDAL_METADATA:  # the statistics are those of the noisy values
                value = re.sub(rb'\s*<Item name="STATISTICS_.*?</Item>', b"", value)
            if kind == tifffile.DATATYPE.ASCII:
                value = value.rstrip(b"\0")
            elif page.parent.byteorder == ">":  # these are the file's own bytes
                number = tifffile.TIFF.DATA_FORMATS[kind][-1]
                value = np.frombuffer(value, f">{number}").astype(f"<{number}").tobytes()
            metadata["tags"].append((code, kind, count, value, True))
            kept.append("the georeference" if code in _GEOREFERENCE else "the descriptive tags")
        elif tag.code > 1000 and tag.code not in _HANDLED:
            lost.append(f"the tag {tag.name}")
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.dtype.kind not in "bu":
        kept.append("the inverted grey scale")
    return metadata, kept, lost


def imagej_extras(entries: dict[str, Any]) -> list[str]:
    """The names of what only an ImageJ file can hold."""
    names = {"c0": "calibration", "LUTs": "colour tables", "Labels": "labels", "Info": "notes"}
    names |= {"Ranges": "display ranges", "ROI": "regions", "Overlays": "overlays"}
    return [f"ImageJ's {name}" for key, name in names.items() if key in entries]


def _imagej_steps(entries: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    (across, down), unit = options["resolution"], entries.get("unit")
    steps = {"T": (entries.get("finterval", 0), entries.get("tunit"))}
    if unit or "spacing" in entries:
        steps["X"], steps["Y"] = (1 / across, unit), (1 / down, entries.get("yunit", unit))
        steps["Z"] = entries.get("spacing", 0), entries.get("zunit", unit)
    return steps
