"""`csaol dictionary`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import Namespace

from .. import plots
from ..core.files import atomic
from ..core.tensors import require_positive
from ..data.patches import PatchStream
from ..data.sources import spatial_dims_of
from ..dictionary.learn import METHODS, learn_dictionary
from .common import all_files
from .devices import choose_device
from .outputs import IMAGE, PLOT, check_outputs

_PATCHES = {1: (32,), 2: (8, 8), 3: (4, 4, 4)}


def dictionary(options: Namespace) -> int:
    device, files = choose_device(options.device), all_files(options.samples)
    picture = options.picture or options.out.with_suffix(".png")
    plots.require_format(picture)
    if options.out.suffix != ".npy":
        raise ValueError(f"--out must be a .npy file, not {options.out}")
    require_positive(patches=options.patches)
    check_outputs({options.out: IMAGE, picture: PLOT}, options.overwrite, files)
    init = options.init if options.init in (None, *METHODS) else _array(Path(options.init))
    shape, skipped = options.patch_shape, []
    samples: Any = None
    if options.samples == files[:1] and files[0].suffix.lower() == ".npy":
        samples = _array(files[0])
    if from_images := samples is None or samples.ndim != 2:
        shape = shape or _PATCHES[spatial_dims_of(files)]
        reading = {"seed": options.seed, "max_bytes": options.max_memory * 2**30}
        samples = PatchStream(files, shape, batch_size=10_000, skip_unreadable=True, **reading)
        skipped = samples.skipped
    elif shape and math.prod(shape) != samples.shape[1]:
        raise ValueError(f"--patch-shape {shape} does not fit samples of {samples.shape[1]} values")
    alternating = from_images or any(options[n] is not None for n in ("init", "penalty", "steps"))
    atoms = learn_dictionary(
        samples,
        options.atoms,
        method=options.method or ("alternating" if alternating else "moments"),
        init=init,
        seed=options.seed,
        penalty=options.penalty,
        max_samples=options.patches if from_images else None,
        device=device,
        progress=not options.quiet,
        **({} if options.steps is None else {"steps": options.steps}),
    ).cpu()
    if not len(atoms):
        raise ValueError("no atom stands out from the noise, so nothing was written")
    edge = math.isqrt(size := atoms.shape[1])
    plots.write(
        plots.atoms(atoms, shape or ((edge, edge) if edge**2 == size else (size,))), picture
    )
    with atomic(options.out) as temporary:
        np.save(temporary, atoms.numpy())
    print(f"wrote {len(atoms)} atoms to {options.out}, and their picture to {picture}")
    return int(bool(skipped) or len(atoms) < options.atoms)


def _array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path} as an array: {error}") from error
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{path} holds {array.dtype}, not numbers")
    return array
