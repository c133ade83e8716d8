"""OME-XML. It is edited as a tree, so older schemas and vendors' annotations stay as they are."""

import math
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ...info import ImageInfo
from ...units import LENGTHS

TYPES = {"float32": "float", "float64": "double", "complex64": "complex"}
TYPES |= {"complex128": "double-complex"}
TYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)}


def described(xml: str, indices: list[int]) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """For these images: the metadata, each axis's step and unit, and the files that hold them."""
    root = ElementTree.fromstring(xml)
    images = [
        image for image in root.findall("{*}Image") if image.find(".//{*}TiffData") is not None
    ]
    pixels = images[indices[0]].findall("{*}Pixels")[0]
    steps = {
        axis: (float(pixels.get(key, 0)), pixels.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        for axis, key in {"T": "TimeIncrement", **{a: f"PhysicalSize{a}" for a in "ZYX"}}.items()
    }
    metadata: dict[str, Any] = {"ome": xml, "ome_images": [images[n].get("ID") for n in indices]}
    if any(names := [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]):
        metadata["channel_names"] = names
    metadata["optics"] = _optics(root, images[indices[0]])
    files = [uuid.get("FileName") for uuid in root.iterfind(".//{*}TiffData/{*}UUID")]
    return metadata, steps, list(dict.fromkeys(filter(None, files)))


def _optics(root: ElementTree.Element, image: ElementTree.Element) -> list[dict[str, Any]]:
    """For each channel, what is stated of its objective and its light. Wavelengths are in nm."""
    settings = next((each.attrib for each in image.findall("{*}ObjectiveSettings")), {})
    objectives = [each.attrib for each in root.findall("{*}Instrument/{*}Objective")]
    chosen = [each for each in objectives if each.get("ID") == settings.get("ID")] or objectives
    objective = chosen[0] if len(chosen) == 1 else {}
    lens = {
        "na": _number(objective, "LensNA"),
        "index": _number(settings, "RefractiveIndex"),
        "immersion": objective.get("Immersion"),
    }

    def nanometres(channel: dict[str, str], name: str) -> float | None:
        value, unit = _number(channel, name), LENGTHS.get(channel.get(f"{name}Unit", "nm"))
        return value * unit[1] / LENGTHS["nm"][1] if value and unit else None

    def light(channel: dict[str, str]) -> dict[str, Any]:
        return {
            "wavelength": nanometres(channel, "EmissionWavelength"),
            "excitation": nanometres(channel, "ExcitationWavelength"),
            "mode": channel.get("AcquisitionMode"),
        }

    channels = [each.attrib for each in image.findall("{*}Pixels/{*}Channel")]
    return [lens | light(channel) for channel in channels or [{}]]


def _number(attributes: dict[str, str], name: str) -> float | None:
    """Programs write 0, -1 or a word for what they do not know."""
    try:
        value = float(attributes.get(name, ""))
    except ValueError:
        return None
    return value if value > 0 else None


def rewritten(parts: Sequence[tuple[np.ndarray, ImageInfo]]) -> bytes:
    """The source's description, for one new file that holds these series in this order."""
    root, first = ElementTree.fromstring(parts[0][1].metadata["ome"]), 0
    root.attrib.pop("UUID", None)
    space = root.tag.removesuffix("OME")
    images = {image.get("ID"): image for image in root.findall("{*}Image")}
    for stored, info in parts:
        sizes = zip(stored.shape, info.axes, strict=True)
        count = math.prod(n for n, axis in sizes if axis not in "YXS")
        count //= len(info.metadata["ome_images"])
        for name in info.metadata["ome_images"]:
            pixels = images.pop(name).findall("{*}Pixels")[0]
            old = pixels.findall("{*}TiffData")
            place = list(pixels).index(old[0])
            pixels[place : place + len(old)] = [
                ElementTree.Element(f"{space}TiffData", IFD=str(first), PlaneCount=str(count))
            ]
            if pixels.get("Type") != TYPES[stored.dtype.name]:
                pixels.attrib.pop("SignificantBits", None)
            pixels.attrib |= {"Type": TYPES[stored.dtype.name], "BigEndian": "false"}
            for plane in pixels.findall("{*}Plane"):
                plane[:] = [child for child in plane if not child.tag.endswith("HashSHA1")]
            first += count
    for parent in root.iter():
        parent[:] = [
            c for c in parent if not (c.tag.startswith(f"{space}Image") and c.get("ID") in images)
        ]
    for element in root.iter():
        element.tag = element.tag.removeprefix(space)
    root.set("xmlns", space.strip("{}"))
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def fresh(info: ImageInfo) -> dict[str, Any]:
    """What tifffile needs to describe an image that came from another format."""
    entries: dict[str, Any] = {}
    for axis, step in info.spacing.items():
        key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
        entries |= {key: step, f"{key}Unit": "s" if axis == "T" else info.unit or "pixel"}
    if "channel_names" in info.metadata and "S" not in info.axes:
        entries["Channel"] = {"Name": info.metadata["channel_names"]}
    return entries
