"""A dictionary of 256 atoms for 8×8 patches of Train400, and sparse codes of 100,000 patches."""

import warnings

import dictionary_peers as peers
import spams
import torch
from common import parser, start, table, timed
from sklearn.decomposition import sparse_encode

import csaol_torch as cs
from csaol_torch.io.images import image_files

PENALTY, SPARSITY = 0.15, 6


def objective(samples, atoms, codes, penalty):
    misfit = (samples - codes @ atoms).square().sum(1) / 2
    return float((misfit + penalty * codes.abs().sum(1)).double().mean())


def learning(patches, held_out, learned):
    methods = {
        "alternating": lambda: cs.learn_dictionary(
            patches, 256, method="alternating", penalty=PENALTY
        ),
        "SPAMS": lambda: peers.spams_atoms(patches, 256, PENALTY, 1000),
        "SPAMS with restarts": lambda: peers.spams_atoms(patches, 256, PENALTY, 1000, 5),
    }
    cs.sparse_code(held_out[:10], held_out[:10], penalty=PENALTY)
    for name, method in methods.items():
        learned[name], time = timed(method)
        codes = cs.sparse_code(held_out, learned[name], penalty=PENALTY)
        yield name, f"{objective(held_out, learned[name], codes, PENALTY):.5f}", f"{time:.1f}"


def coding(samples, atoms):
    x, d, threads = peers.columns(samples), peers.columns(atoms), torch.get_num_threads()
    rows, options = (samples.numpy(), atoms.numpy()), {"numThreads": threads}
    tasks = {
        "pursuit": {
            "sparse_code": lambda: cs.sparse_code(samples, atoms, sparsity=SPARSITY),
            "scikit-learn": lambda: sparse_encode(
                *rows, algorithm="omp", n_nonzero_coefs=SPARSITY, n_jobs=threads
            ),
            # In float32, SPAMS gives zeros unless both of these thresholds are passed.
            "SPAMS": lambda: spams.omp(x, d, L=SPARSITY, eps=0.0, lambda1=0.0, **options),
        },
        "lasso": {
            "sparse_code": lambda: cs.sparse_code(samples, atoms, penalty=PENALTY),
            "scikit-learn": lambda: sparse_encode(
                *rows, algorithm="lasso_cd", alpha=PENALTY, n_jobs=threads
            ),
            "SPAMS": lambda: spams.lasso(x, D=d, lambda1=PENALTY, **options),
        },
    }
    for task, methods in tasks.items():
        ours = None
        for name, method in methods.items():
            codes, time = timed(method)
            codes = torch.as_tensor(codes.T.toarray() if name == "SPAMS" else codes).float()
            value, ours = (
                objective(samples, atoms, codes, PENALTY * (task == "lasso")),
                ours or time,
            )
            yield task, name, f"{value:.5f}", f"{time:.2f}", f"{time / ours:.1f}"


if __name__ == "__main__":
    files, learned = image_files(start(parser(__doc__)).data / "Train400"), {}
    warnings.simplefilter("ignore")
    patches, held_out = (
        cs.PatchStream(part, (8, 8), batch_size=count).take(1)[0].flatten(1)
        for part, count in ((files[:360], 200_000), (files[360:], 100_000))
    )
    table(["learner", "held-out objective", "seconds"], learning(patches, held_out, learned))
    header = ["task", "coder", "objective", "seconds", "times ours"]
    table(header, coding(held_out, learned["alternating"]))
