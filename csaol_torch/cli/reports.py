"""What `csaol denoise` tells about each file: one line, or with `--report` pictures and JSON."""

import json
from pathlib import Path

from ..core.files import atomic
from ..io.named import Image
from ..restore.corrections.mosaic import Mosaic
from ..restore.pipeline.arrangement import Arrangement
from ..restore.pipeline.piece import Piece
from ..restore.pipeline.report import Denoised
from .outputs import JSON, PLOT, Kind

_PICTURES = "before", "after", "residual", "noise"


def summary(found: Denoised, model: str | None) -> str:
    """The first series' plan, and what the run met. `model` is the user's name for it."""
    facts = found.plans[0].words(model or found.model)
    if found.ignored:
        facts.append(f"{found.ignored:,} values left out")
    if found.hot_pixels:
        facts.append(f"{found.hot_pixels:,} hot pixel{'s' * (found.hot_pixels > 1)}")
    return " | ".join(facts)


def paths(stem: Path) -> dict[Path, Kind]:
    pictures = {Path(f"{stem}.{name}.png"): PLOT for name in _PICTURES}
    return pictures | {Path(f"{stem}.json"): JSON}


def write(files: dict[Path, Kind], image: Image, found: Denoised, model: str | None) -> None:
    from .. import plots  # matplotlib takes most of a second

    *pictures, fit, record = files
    layout = Arrangement.named(image.axes, image.shape, image.spacing)
    noisy, result = (layout.arranged(each.read())[0, 0] for each in (image, found.image))
    for shades, path in zip(plots.comparison(noisy, result), pictures, strict=True):
        plots.write_pixels(shades, path)
    for step in found.plans[0].corrections:
        if isinstance(step, Mosaic):  # each site has its own noise
            noisy = step.apply(Piece.whole(noisy[None])).with_nan()[0]
    plots.write(plots.noise(found.noises[0], noisy), fit)
    entries = {
        "format": "csaol_torch report",
        "input": str(image.info.path),
        "model": model or found.model,
        "warnings": found.warnings,
        "ignored": found.ignored,
        "hot_pixels": found.hot_pixels,
        **found.plans[0].facts(),
        "residual": found.residuals[0]._asdict(),
        "noise": found.noises[0].to_dict(),
    }
    if len(found.plans) > 1:  # each position of a stage has its own drift
        entries["other_series"] = [plan.facts() for plan in found.plans[1:]]
    with atomic(record) as temporary:
        temporary.write_text(json.dumps(entries, indent=1), encoding="utf-8")
