"""`csaol noise`, `show` and `export`."""

import json
import math
import warnings

from jsonargparse import Namespace

from ..core import provenance
from ..core.theory import diagnose
from ..data.patches import PatchStream
from ..io.named import open_series
from ..models.defaults import default_model, is_speed
from ..models.files import load
from ..models.protocol import operators_of
from ..models.registry import arguments_of
from ..restore.survey import shared_noise
from .common import all_files
from .outputs import JSON, ONNX, PLOT, check_outputs

_MOST_FILES, _MOST_VALUES = 32, 2**27


def noise(options: Namespace) -> None:
    files, out = all_files(options.images), options.out
    saving = out is not None and out.suffix.lower() == ".json"
    if out and not saving:
        from .. import plots

        plots.require_format(out)
    check_outputs({out: JSON if saving else PLOT} if out else {}, options.overwrite, files)
    first = open_series(files[0], axes=options.axes)[0]
    most = min(_MOST_FILES, _MOST_VALUES // math.prod(first.shape) + 1)
    images = [
        open_series(file, axes=options.axes)[0] for file in files[:: math.ceil(len(files) / most)]
    ]
    found, example = shared_noise(images, options.family, options.nodata, options.varying)
    for doubt in found.doubts:
        warnings.warn(f"the noise fit is doubtful: {doubt}", stacklevel=1)
    print(json.dumps(found.to_dict()) if options.json else found)
    if saving:
        found.save(out)
    elif out:
        plots.write(plots.noise(found, example), out)
    if out and not options.json:
        print(f"wrote {out}")


def show(options: Namespace) -> None:
    from .. import plots

    model, files = load(_named(options.model)), all_files(options.images or ())
    check_outputs(
        {options.out: PLOT} if options.out else {}, options.overwrite, [options.model, *files]
    )
    if options.out:
        plots.require_format(options.out)
    operators = operators_of(model)
    if not operators and (files or options.out):
        raise ValueError(f"{type(model).__name__} has no analysis operators to draw or measure")
    count = sum(parameter.numel() for parameter in model.parameters())
    print(f"{type(model).__name__} with {count:,} parameters")
    for name, value in (arguments_of(model) | provenance.of(model)).items():
        if name != "architecture" and value is not None:
            print(
                f"  {name}: {value['summary'] if name == 'noise' and 'summary' in value else value}"
            )
    patches = None
    if files:
        patches = PatchStream(files, operators[0].patch_shape, batch_size=20_000).take(1)
    for index, op in enumerate(operators, 1):
        coherence, condition, cosparsity = diagnose(op, patches)
        facts = f"coherence {coherence:.3f}"
        # A dense stage's copy has only its filters' parts on one plane, which need not span it.
        if op.separable or any(op is module for module in model.modules()):
            facts += f", condition number {condition:.3g}"
        if cosparsity is not None:
            facts += f", co-sparsity {cosparsity:.1f} of {op.filter_count}"
        print(facts if op is model else f"stage {index}: {facts}")
    if options.out:
        plots.write(plots.filters(model), options.out)
        print(f"wrote {options.out}")


def export(options: Namespace) -> None:
    from ..models.export import export_onnx

    check_outputs({options.out: ONNX}, options.overwrite, [options.model])
    least = export_onnx(_named(options.model), options.out)
    print(f"wrote {options.out}, for images of at least {least} pixels a side")


def _named(model: str) -> str:
    """With no image to suit, a speed stands for its model for grey pictures."""
    return default_model(model) if is_speed(model) else model
