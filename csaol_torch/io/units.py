"""The names that files give to units of length and time."""

from collections.abc import Mapping

# By symbol: the name in OME-Zarr, and the size in micrometres.
LENGTHS = {
    "Å": ("angstrom", 1e-4),
    "nm": ("nanometer", 1e-3),
    "µm": ("micrometer", 1.0),
    "mm": ("millimeter", 1e3),
    "cm": ("centimeter", 1e4),
    "m": ("meter", 1e6),
}
_SYMBOLS = {name: symbol for symbol, (name, _) in LENGTHS.items()} | {s: s for s in LENGTHS}
_SYMBOLS |= dict.fromkeys(["um", "micron", "microns", "μm", "\\u00B5m"], "µm")
SECONDS = {"usec": 1e-6, "µs": 1e-6, "min": 60.0, "minute": 60.0, "h": 3600.0, "hour": 3600.0}
SECONDS |= dict.fromkeys(["ms", "msec", "millisecond"], 1e-3)


def in_one_unit(
    steps: Mapping[str, tuple[float, str | None]],
) -> tuple[dict[str, float], str | None]:
    """From each axis's step and unit: the steps in X's unit, T's in seconds, and that unit."""
    unit, spacing = _SYMBOLS.get(steps.get("X", (0, ""))[1] or ""), {}
    for axis, (step, name) in steps.items():
        own = _SYMBOLS.get(name or "")
        factor = LENGTHS[own][1] / LENGTHS[unit][1] if own and unit else 1
        if step and step > 0:
            spacing[axis] = float(step) * (SECONDS.get(name or "", 1) if axis == "T" else factor)
    return spacing, unit
