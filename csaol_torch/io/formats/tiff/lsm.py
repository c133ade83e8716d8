"""The optics that a Zeiss LSM file states, in the words of OME.

The pinhole is left out. The file has its diameter in µm, and Airy units need the magnification of
the scan head, which differs twofold between models and is not in the file.
"""

import math
import re
from typing import Any, NamedTuple

_IMMERSIONS = {
    "Oil": r"\boil\b",
    "Multi": r"\bimm\b",
    "Glycerol": r"\bglyc",
    "Water": r"\b(w|water)\b",
}
_TRANSMITTED = r"ChD|T[ -]?PMT"  # the names of the detector behind the condenser
_WIDEST_EMISSION = 100  # nm; behind a long-pass filter, a dye has faded out within this
_STOKES_SHIFT = 30  # nm from the laser to a usual dye's emission, where no band is stated
_BAND_EDGE = 5  # nm; a detector's band may begin this far below the laser that excites it
_INFRARED = 690  # nm; where the tuning range of a two-photon laser begins


class _Detector(NamedTuple):
    """One of the image's channels: its track's number from 1, that track, and its own settings."""

    number: int
    track: dict[str, Any]
    settings: dict[str, Any]


def optics(lsm: dict[str, Any]) -> list[dict[str, Any]]:
    """For each channel, the entries of `ome.described`, from tifffile's `lsm_metadata`."""
    scan, count = lsm.get("ScanInformation", {}), lsm.get("DimensionChannels", 1)
    lens, bands = _objective(scan.get("Objective", "")), lsm.get("ChannelWavelength", ())
    bands = [(low * 1e9, high * 1e9) for low, high in bands] if len(bands) == count else []
    tracks = [
        track
        for track in scan.get("Tracks", [])
        if track.get("Acquire", 1) and not (track.get("IsBleachTrack") or track.get("IsRatioTrack"))
    ]
    found = _detectors(tracks, lsm.get("ChannelColors", {}).get("ColorNames", []), count)
    return [
        lens | _wavelengths(detector, bands[channel] if bands else (0, 0))
        for channel, detector in enumerate(found)
    ]


def _objective(name: str) -> dict[str, Any]:
    """From a name such as "C-Apochromat 40x/1.20 W Korr". A dry objective names no immersion."""
    match = re.search(r"\dx?\s*/\s*([01][.,]\d+)", name, re.IGNORECASE)
    na = float(match[1].replace(",", ".")) if match else None
    named = (key for key, word in _IMMERSIONS.items() if re.search(word, name, re.IGNORECASE))
    return {"na": na, "index": None, "immersion": next(named, "Air" if na and na < 1 else None)}


def _detectors(tracks: list[dict[str, Any]], names: list[str], count: int) -> list[_Detector]:
    """By the channels' names, such as "Ch2-T1", or else in the order of acquisition."""
    listed = [
        _Detector(number, track, settings)
        for number, track in enumerate(tracks, 1)
        for settings in track.get("DetectionChannels", [])
        if settings.get("Acquire", 1)
    ]
    by_name = {f"{each.settings.get('ChannelName')}-T{each.number}": each for each in listed}
    if len(names) == count and by_name.keys() >= set(names):
        return [by_name[name] for name in names]
    if len(listed) != count:  # a spectral detector gives a channel for each of its bands
        listed = [band for each in listed for band in _bands_of(each)]
    if len(listed) == count:
        return listed
    lasers = [laser for track in tracks for laser in track.get("IlluminationChannels", [])]
    return [_Detector(1, {"IlluminationChannels": lasers}, {})] * count


def _bands_of(detector: _Detector) -> list[_Detector]:
    settings = detector.settings
    count = max(settings.get("SpectralScanChannels", 1), 1)
    start = settings.get("SpiWavelengthStart", 0)
    width = (settings.get("SpiWavelengthStop", 0) - start) / count
    edges = [
        {"SpiWavelengthStart": start + n * width, "SpiWavelengthStop": start + (n + 1) * width}
        for n in range(count)
    ]
    return [detector._replace(settings=settings | band) for band in edges]


def _wavelengths(detector: _Detector, band: tuple[float, float]) -> dict[str, Any]:
    """The emission is the middle of the detected band, and the excitation the laser below it."""
    settings, lasers = detector.settings, _lasers(detector)
    if re.match(_TRANSMITTED, settings.get("ChannelName", "")):
        mean = sum(lasers) / len(lasers) if lasers else None
        return {"wavelength": mean, "excitation": None, "mode": "BrightField"}
    low, high = _detected(band, settings)
    emission, excitation, mode = None, None, "LaserScanningConfocalMicroscopy"
    if lasers and lasers[0] >= _INFRARED and low < lasers[0] - _WIDEST_EMISSION:
        excitation, mode = lasers[0], "MultiPhotonMicroscopy"
    elif (low, high) == (0, math.inf):
        excitation = _laser_of_dye(lasers, settings.get("DyeName", ""))
        emission = excitation and excitation + _STOKES_SHIFT
    elif lasers and lasers[0] < high:
        low = max(low, lasers[0])
        excitation = max(laser for laser in lasers if laser <= low + _BAND_EDGE)
    if low > 0:
        emission = round((low + min(high, low + _WIDEST_EMISSION)) / 2, 1)
    return {"wavelength": emission, "excitation": excitation, "mode": mode}


def _lasers(detector: _Detector) -> list[float]:
    """In nm, rising. A spectral scan marks none of its lines as in use."""
    lines = detector.track.get("IlluminationChannels", [])
    used = [line for line in lines if line.get("Aquire")] or lines  # the format's own spelling
    return sorted({round(line["Wavelength"], 1) for line in used if line.get("Wavelength", 0) > 0})


def _laser_of_dye(lasers: list[float], dye: str) -> float | None:
    """The only one, or that nearest to the number in a name such as "Alexa Fluor 488"."""
    if lasers and (peak := re.search(r"\b[3-7]\d\d\b", dye)):
        return min(lasers, key=lambda laser: abs(laser - int(peak[0])))
    return lasers[0] if len(lasers) == 1 else None


def _detected(band: tuple[float, float], settings: dict[str, Any]) -> tuple[float, float]:
    """In nm: what the filter, the channel's band and the detector's range all let through."""
    low, high = _passband(settings.get("FilterName", ""))
    spectral = settings.get("SpiWavelengthStart", 0), settings.get("SpiWavelengthStop", 0)
    for start, stop in (band, spectral):
        if max(low, start) < min(high, stop):  # a range that is not in use is empty or stale
            low, high = max(low, start), min(high, stop)
    return float(low), float(high)


def _passband(name: str) -> tuple[float, float]:
    """Of a filter such as "BP 505-530", "BP 525/50", "LP 560", or "SP 555" (also "KP 555")."""
    if match := re.search(r"(\d{3})\s*[-/]\s*(\d{2,3})", name):
        first, second = int(match[1]), int(match[2])
        return (first, second) if second > first else (first - second / 2, first + second / 2)
    if match := re.search(r"([LSK])P\s*(\d{3})", name):
        return (int(match[2]), math.inf) if match[1] == "L" else (0, int(match[2]))
    return 0, math.inf
