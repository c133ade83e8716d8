"""What a file says of its microscope, as arguments of `Optics`."""

from typing import Any

from .optics import IMMERSIONS

# OME's words. Those of its other modes, such as STED, have blurs of their own.
_IMMERSIONS = IMMERSIONS | {"waterdipping": IMMERSIONS["water"]}
_MULTIPHOTON = "MultiPhotonMicroscopy"
_KINDS = dict.fromkeys([None, "Other", "WideField", "BrightField"], "widefield")
_KINDS |= dict.fromkeys(["TIRF", "TotalInternalReflection"], "widefield")
_KINDS |= dict.fromkeys(["LaserScanningConfocalMicroscopy", "SpinningDiskConfocal"], "confocal")
_KINDS |= dict.fromkeys(["SlitScanConfocal", "SweptFieldConfocal", _MULTIPHOTON], "confocal")


def of_each_channel(metadata: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """A file's entries. One serves all `count` channels, and any other number none of them."""
    stated = metadata.get("optics", [{}])
    return stated if len(stated) == count else [stated[0] if len(stated) == 1 else {}] * count


def arguments(stated: dict[str, Any], kind: str | None = None) -> dict[str, Any]:
    """From one channel's entries, with None for what is unknown. `kind` wins over the file's."""
    mode, immersion = stated.get("mode"), (stated.get("immersion") or "").lower()
    kind = kind or _KINDS.get(mode)
    return {
        "kind": kind,
        "na": stated.get("na"),
        # Two photons excite with the square of the focus, and all the emission is detected.
        "wavelength": stated.get("excitation" if mode == _MULTIPHOTON else "wavelength"),
        "index": stated.get("index") or _IMMERSIONS.get(immersion),
        "excitation": stated.get("excitation") if kind == "confocal" else None,
    }
