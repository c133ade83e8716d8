"""Learn a synthesis dictionary by any of the three methods."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from ..core.tensors import Array, require_non_negative, require_positive
from .alternating import alternate
from .coding import checked_atoms
from .cumulant import fourth_cumulant, whitening
from .limits import require_within_limits
from .moments import atoms_of
from .samples import Rows

METHODS = ("moments", "sos", "alternating")


@torch.no_grad()
def learn_dictionary(
    samples: Any,
    atoms: int = 128,
    *,
    method: str = "moments",
    init: str | Array | None = None,
    seed: int = 0,
    penalty: float | None = None,
    steps: int = 1000,
    batch_size: int = 512,
    max_samples: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Tensor:
    """Dictionary learning by the method of moments, sum of squares, or alternating minimisation.

    It returns m = `atoms` unit rows, (m, n), such that each of the (N, n) `samples` is a sparse
    combination of them. The `method` "moments" decomposes the samples' fourth cumulant, and "sos"
    does so by a sum-of-squares program, for m ≤ n. Both assume independent codes that are not
    Gaussian. Both read the samples once, so these can be a memory-mapped array or an iterable of
    batches. If the data do not show m atoms, both give a `SpectralGapWarning` and return only those
    that they can confirm, which may be none.

    "alternating" is online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2010). It takes
    `steps` batches of `batch_size` to lower ‖y − xD‖²/2 + `penalty`·‖x‖₁. The penalty is in the
    samples' units, and by default 0.5 times their root mean square. It starts from `init`:
    "moments", "sos", an array of atoms, or by default some samples.

    `max_samples` ends a stream; a `PatchStream` gives 200,000 by default. The work is done on
    `device`, by default the samples'.

    >>> codes = torch.randn(20_000, 4, generator=torch.Generator().manual_seed(0)) ** 3
    >>> bool((learn_dictionary(codes, 4).abs().amax(0) > 0.99).all())
    True
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if method != "alternating" and not (init is None and penalty is None):
        raise ValueError(f"init and penalty are for the method 'alternating', not for {method!r}")
    if isinstance(init, str) and init not in METHODS[:2]:
        raise ValueError(f"init must be 'moments', 'sos' or an array of atoms, not {init!r}")
    require_positive(batch_size=batch_size, penalty=1 if penalty is None else penalty)
    require_non_negative(steps=steps)
    rows, first = Rows(samples, device, max_samples), init if isinstance(init, str) else method
    for name in (first, method):
        require_within_limits(name, rows.size, atoms)
    if len(rows) < (fewest := atoms if first == "alternating" else 2 * (atoms + rows.size)):
        raise ValueError(
            f"too few samples: {first} needs at least {fewest} for {atoms} atoms, and far more for "
            f"a good result, but there are {len(rows)}"
        )
    if method == "alternating":
        rows.keep_all()

    found = torch.empty(0, rows.size, device=rows.device)
    if first != "alternating":
        start = whitening(rows.pilot())
        require_within_limits(first, start[1].shape[1], atoms, "directions of variance")
        batches = tqdm(rows, "summing moments", total=0, unit=" batches", disable=not progress)
        found = atoms_of(fourth_cumulant(batches, start), atoms, first, seed, first == method)
        found = found.to(rows.dtype).to(rows.device)
    elif init is not None:
        found = normalize(checked_atoms(init, rows.size, "init").to(rows.device))
        if len(found) > atoms:
            raise ValueError(f"init has {len(found)} atoms, more than the {atoms} to be learned")
    if method == "alternating":
        found = alternate(
            rows, atoms, found,
            penalty=penalty, steps=steps, batch_size=batch_size, seed=seed, progress=progress,
        )  # fmt: skip
    return found.to(rows.dtype)
