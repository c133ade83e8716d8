"""Online dictionary learning: code a mini-batch by the lasso, then move the atoms."""

import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from .coding import encode
from .samples import Rows

_FORGETTING = 12  # at step t, the earlier batches' statistics decay by (1 − 1/t) to this power
_REVIEWS = 8  # searches for idle atoms in a run, about
_SAME = 0.98  # an atom with a larger |cos| to an earlier one repeats it
_RARE = 0.05  # an atom with a smaller share of the median atom's energy is idle


def alternate(
    rows: Rows,
    count: int,
    start: Tensor,
    *,
    penalty: float | None,
    steps: int,
    batch_size: int,
    seed: int,
    progress: bool,
) -> Tensor:
    """Lower the mean of ‖y − xD‖²/2 + penalty·‖x‖₁ (Mairal, Bach, Ponce and Sapiro, 2010).

    Samples stand in for the atoms that `start` lacks.
    """
    generator = torch.Generator().manual_seed(seed)
    pilot = rows.pilot().cpu().double()
    if not (unit := float(pilot.square().mean().sqrt())):
        raise ValueError("the samples are all zeros, which gives nothing to learn from")
    weight = 0.5 if penalty is None else penalty / unit

    def draw(number: int) -> Tensor:
        return (rows.random(number, generator) / unit).float()

    def as_atoms(samples: Tensor) -> Tensor:  # the jitter parts equal samples, and lifts zero ones
        jitter = torch.randn(samples.shape, generator=generator, dtype=torch.float32, device="cpu")
        return normalize(samples + 1e-2 * jitter.to(samples))

    atoms = torch.cat([start.float(), as_atoms(draw(count - len(start)))])
    usage, pull = atoms.new_zeros(count, count), torch.zeros_like(atoms)
    for step in tqdm(range(1, steps + 1), "learning atoms", unit=" steps", disable=not progress):
        batch = draw(batch_size)
        codes = encode(batch, atoms, None, 0, weight)
        decay = (1 - 1 / step) ** _FORGETTING
        usage.addmm_(codes.T, codes, beta=decay)
        pull.addmm_(codes.T, batch, beta=decay)
        atoms = _improved(atoms, usage, pull)
        if step % max(25, steps // _REVIEWS) == 0 and step <= 0.8 * steps:
            idle = _idle(atoms, usage.diagonal())[:batch_size]
            misfits = batch - codes @ atoms
            atoms[idle] = as_atoms(misfits[misfits.norm(dim=1).topk(len(idle)).indices])
            usage[idle], usage[:, idle], pull[idle] = 0, 0, 0
    return atoms


def _improved(atoms: Tensor, usage: Tensor, pull: Tensor) -> Tensor:
    """One Gauss-Seidel sweep over the atoms, as a triangular solve."""
    descent = pull - usage @ atoms
    outwards = (descent * atoms).sum(1, keepdim=True)  # the multipliers of the unit lengths
    # The small addition keeps an atom that was hardly used from leaping onto one sample.
    system = usage + torch.diag(
        outwards[:, 0].clamp(min=0) + 1e-2 * usage.diagonal().mean() + 1e-20
    )
    move = torch.linalg.solve_triangular(system, descent - outwards * atoms, upper=False)
    return normalize(atoms + move)


def _idle(atoms: Tensor, energy: Tensor) -> Tensor:
    """The atoms that are rarely used, or repeat an earlier one."""
    repeated = (atoms @ atoms.T).tril(-1).abs().amax(1) > _SAME
    return torch.where(repeated | (energy < _RARE * energy.median()))[0]
