"""What a command tells of each file: one line, or with `--report` pictures and JSON."""

import json
from pathlib import Path

from torch import Tensor

from ..core.files import atomic
from ..io.named import Image
from ..models.tiling import repeated_to
from ..restore.pipeline.report import Denoised
from .outputs import JSON, PLOT, Kind

_PICTURES = "before", "after", "residual", "noise", "components"


def summary(found: Denoised, model: str | None) -> list[str]:
    """The first series' plan, and what the run met. `model` is the user's name for it."""
    facts = found.plans[0].words(model or found.model)
    if found.ignored:
        facts.append(f"{found.ignored:,} values left out")
    if found.hot_pixels:
        facts.append(f"{found.hot_pixels:,} hot pixel{'s' * (found.hot_pixels > 1)}")
    return facts


def paths(stem: Path) -> dict[Path, Kind]:
    pictures = {Path(f"{stem}.{name}.png"): PLOT for name in _PICTURES}
    return pictures | {Path(f"{stem}.json"): JSON}


def write(
    files: dict[Path, Kind],
    image: Image,
    found: Denoised,
    before: Tensor,
    after: Tensor,
    model: str | None,
) -> None:
    """`before` and `after` are (C, *space). The residual is what the result leaves of the data."""
    from .. import plots  # matplotlib takes most of a second

    *pictures, fit, factors, record = files
    plan, predicted = found.plans[0], found.plans[0].predicted(after)
    shades = plots.comparison(repeated_to(before, after.shape), after)[:2]
    shades.append(plots.comparison(before, predicted)[2])
    for picture, path in zip(shades, pictures, strict=True):
        plots.write_pixels(picture, path)
    plots.write(plots.noise(plan.noise, plan.by_fitted_channel(before)[0]), fit)
    steps = plan.facts()["corrections"]
    if components := {step["name"]: step["components"] for step in steps if "components" in step}:
        plots.write(plots.components(components), factors)
    else:
        factors.unlink(missing_ok=True)  # that of an earlier run would mislead
    residual = found.residuals[0] if found.residuals else plan.residual(before, predicted)
    entries = {
        "format": "csaol_torch report",
        "input": str(image.info.path),
        "model": model or found.model,
        "warnings": found.warnings,
        "ignored": found.ignored,
        "hot_pixels": found.hot_pixels,
        **found.plans[0].facts(),
        "residual": residual._asdict(),
        "noise": found.noises[0].to_dict(),
    }
    if len(found.plans) > 1:  # each position of a stage has its own drift
        entries["other_series"] = [plan.facts() for plan in found.plans[1:]]
    with atomic(record) as temporary:
        temporary.write_text(json.dumps(entries, indent=1), encoding="utf-8")
