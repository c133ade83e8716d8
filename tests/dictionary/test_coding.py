import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import assert_near

import csaol_torch as cs


@pytest.fixture(params=[False, True], ids=["whole", "masked"])
def problem(request):
    return (
        torch.randn(67, 13),
        torch.randn(29, 13),
        torch.rand(67, 13) < (0.8 if request.param else 2),
    )


def pursuit(sample, atoms, sparsity):
    chosen, residual, code = [], sample, torch.zeros(len(atoms)).double()
    for _ in range(sparsity):
        chosen.append(int((atoms @ residual / atoms.norm(dim=1)).abs().argmax()))
        code[chosen] = atoms[chosen].T.pinverse() @ sample
        residual = sample - code @ atoms
    return code


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_pursuit_is_the_textbooks_and_the_lasso_is_optimal(problem, backend):
    samples, atoms, known = problem
    options = {"mask": None if known.all() else known}
    with cs.use_backend(backend):
        holed = torch.where(known, samples, torch.nan)
        greedy = cs.sparse_code(holed, atoms, sparsity=4, **options)
        codes = cs.sparse_code(holed, atoms, penalty=0.5, **options).double()
    samples, atoms = samples.double(), atoms.double()
    wanted = [pursuit(y[k], atoms[:, k], 4) for y, k in zip(samples, known, strict=True)]
    assert_near(greedy, torch.stack(wanted), 1e-4)
    pull = (samples - codes @ atoms) * known @ atoms.T
    assert pull.abs().max() < 0.501
    assert_near(pull[codes != 0], 0.5 * codes[codes != 0].sign(), 2e-3)


def test_the_layout_and_precision_of_the_input_do_not_matter():
    samples, atoms = torch.randn(40, 13).numpy(), torch.randn(29, 13).numpy()
    wanted = cs.sparse_code(samples, atoms, sparsity=3)
    for change in (np.asfortranarray, lambda a: a.repeat(2, 1)[:, ::2], np.float64):
        assert_near(cs.sparse_code(change(samples), change(atoms), sparsity=3), wanted)


def test_repeated_atoms_and_zero_samples_give_exact_codes():
    atoms, samples = torch.eye(3).repeat(2, 1), torch.tensor([[0.0, 0, 0], [2, 0, 0], [1, 2, 3]])
    assert_near(cs.sparse_code(samples, atoms, sparsity=5) @ atoms, samples)


def test_sparsity_above_the_number_of_atoms_is_refused():
    with pytest.raises(ValueError, match="sparsity .* number of atoms, 3, not 4"):
        cs.sparse_code(torch.ones(2, 5), torch.ones(3, 5), sparsity=4)


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    pytest.importorskip("resource")
    program = """
import resource, torch, csaol_torch as cs
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
print(cs.sparse_code(torch.eye(4), torch.eye(4), sparsity=1).trace().item())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert float(printed) == 4 and list(tmp_path.rglob("*.nbi"))
