"""OME-XML. It is edited as a tree, so older schemas and vendors' annotations stay as they are."""

import math
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ...info import ImageInfo
from ...units import LENGTHS

TYPES = {"float32": "float", "float64": "double", "complex64": "complex"}
TYPES |= {"complex128": "double-complex"}
TYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)}
# What XML 1.0 cannot hold, even as a character reference.
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_OF_CHANNELS = {
    "wavelength": "EmissionWavelength",
    "excitation": "ExcitationWavelength",
    "mode": "AcquisitionMode",
}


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
    """For each channel, what is stated of its objective and its wavelengths, in nm."""
    settings = next((each.attrib for each in image.findall("{*}ObjectiveSettings")), {})
    objectives = [each.attrib for each in root.findall("{*}Instrument/{*}Objective")]
    chosen = [each for each in objectives if each.get("ID") == settings.get("ID")] or objectives
    objective = chosen[0] if len(chosen) == 1 else {}
    # The objective's immersion is what it was made for, and the medium is what was used.
    medium = None if settings.get("Medium") == "Other" else settings.get("Medium")
    lens = {
        "na": _number(objective, "LensNA"),
        "index": _number(settings, "RefractiveIndex"),
        "immersion": medium or objective.get("Immersion"),
    }

    def nanometres(channel: dict[str, str], name: str) -> float | None:
        value, unit = _number(channel, name), LENGTHS.get(channel.get(f"{name}Unit", "nm"))
        return value * unit[1] / LENGTHS["nm"][1] if value and unit else None

    def wavelengths(channel: dict[str, str]) -> dict[str, Any]:
        return {
            "wavelength": nanometres(channel, "EmissionWavelength"),
            "excitation": nanometres(channel, "ExcitationWavelength"),
            "mode": channel.get("AcquisitionMode"),
        }

    channels = [each.attrib for each in image.findall("{*}Pixels/{*}Channel")]
    return [lens | wavelengths(channel) for channel in channels or [{}]]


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
    return _serialized(root)


def _serialized(root: ElementTree.Element) -> bytes:
    """UTF-8, in which every character that XML can hold reads back as it is, and no other is."""
    space = root.tag.removesuffix("OME")
    for element in root.iter():
        element.tag = element.tag.removeprefix(space)
    root.set("xmlns", space.strip("{}"))
    text = _NOT_XML.sub("", ElementTree.tostring(root, "unicode"))
    # ElementTree leaves a carriage return in text bare, which a parser takes for a newline.
    text = text.replace("\r", "&#13;")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode()


def fresh(info: ImageInfo) -> dict[str, Any]:
    """The steps, as tifffile takes them to describe an image that came from another format."""
    entries: dict[str, Any] = {}
    for axis, step in info.spacing.items():
        key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
        entries |= {key: step, f"{key}Unit": "s" if axis == "T" else info.unit or "pixel"}
    return entries


def completed(xml: str | bytes, infos: Sequence[ImageInfo]) -> bytes:
    """tifffile's description of these images, with their channels' names and their optics.

    tifffile has no words for an objective, and does not escape all text.
    """
    root = ElementTree.fromstring(xml)
    for image, info in zip(root.findall("{*}Image"), infos, strict=True):
        channels = image.findall("{*}Pixels/{*}Channel")
        if "S" not in info.axes:
            for channel, name in zip(
                channels, info.metadata.get("channel_names", ()), strict=False
            ):
                channel.set("Name", str(name))
        if len(optics := info.metadata.get("optics", ())) == len(channels):
            for channel, stated in zip(channels, optics, strict=True):
                channel.attrib |= _attributes(stated, _OF_CHANNELS)
            _add_objective(root, image, optics[0])
    return _serialized(root)


def _attributes(stated: dict[str, Any], names: dict[str, str]) -> dict[str, str]:
    return {name: str(stated[key]) for key, name in names.items() if stated.get(key)}


def _add_objective(
    root: ElementTree.Element, image: ElementTree.Element, stated: dict[str, Any]
) -> None:
    """The schema wants the instruments before the images, and an image's settings before Pixels."""
    if not (lens := _attributes(stated, {"na": "LensNA", "immersion": "Immersion"})):
        return
    number = len(root.findall("Instrument"))
    instrument = ElementTree.Element("Instrument", ID=f"Instrument:{number}")
    ElementTree.SubElement(instrument, "Objective", lens, ID=f"Objective:{number}")
    root.insert(number, instrument)
    place = list(image).index(image.findall("{*}Pixels")[0])
    image[place:place] = [
        ElementTree.Element("InstrumentRef", ID=f"Instrument:{number}"),
        ElementTree.Element("ObjectiveSettings", ID=f"Objective:{number}"),
    ]
