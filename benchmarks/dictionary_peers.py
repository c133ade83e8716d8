"""Other ways to learn a dictionary or decompose a tensor. Samples and atoms are rows."""

import warnings

import numpy as np
import torch
from torch.nn.functional import normalize


def columns(rows):
    return np.asfortranarray(rows.numpy().T)


def spams_atoms(samples, count, penalty, steps, restarts=1):
    """Restarting from the last atoms forgets the early, poor codes, which helps both peers."""
    import spams

    options = {"K": count, "lambda1": penalty, "batchsize": 512, "iter": steps // restarts}
    for _ in range(restarts):
        options["D"] = spams.trainDL(
            columns(samples), **options, numThreads=torch.get_num_threads(), verbose=False
        )
    return normalize(torch.from_numpy(options["D"].T))


def sklearn_atoms(samples, count, penalty, steps, restarts=1):
    from sklearn.decomposition import MiniBatchDictionaryLearning

    generator, atoms = np.random.default_rng(0), None
    for _ in range(restarts):
        learner = MiniBatchDictionaryLearning(
            count, alpha=penalty, fit_algorithm="cd", dict_init=atoms, random_state=0
        )
        with warnings.catch_warnings(action="ignore"):
            for _ in range(steps // restarts):
                learner.partial_fit(samples.numpy()[generator.integers(len(samples), size=512)])
        atoms = learner.components_
    return normalize(torch.from_numpy(atoms))


def orthogonal_power_iteration(tensor, restarts=5):
    """All components at once, kept orthonormal; the best of a few starts."""
    size, generator, found = len(tensor), torch.Generator().manual_seed(0), []

    def pulled(units):
        squares = (units[:, :, None] * units[:, None]).flatten(1) @ tensor.reshape(size**2, -1)
        return (squares.unflatten(1, (size, size)) @ units[..., None])[..., 0]

    for _ in range(restarts):
        units = torch.linalg.qr(torch.randn(size, size, generator=generator).to(tensor)).Q
        for _ in range(200):
            left, _, right = torch.linalg.svd(pulled(units) + 0.3 * units)
            units = left @ right
        found.append(units)
    return max(found, key=lambda units: (pulled(units) * units).sum())
