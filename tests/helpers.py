"""Plain float64 definitions to test against, and small tools.

Each new shape of operator costs a compilation, so the tests share a few.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import csaol_torch as cs
from csaol_torch.core import cosines, oblique
from csaol_torch.kernels import c4, reference
from csaol_torch.kernels.spec import DenseStage, Objective, Stage
from csaol_torch.noise.families.gaussian import Gaussian

DENSE = DenseStage(8, 4, 5, 3)
IN_BLOCKS = DENSE._replace(in_blocks=True)
STRIDED = [
    Stage("gate", True, 1, 3, 4, 2, 5, stride=2),
    Stage("gate", True, 3, 2, 3, 2, 2, stride=2),
    Stage("gate", True, 1, 1, 1, 3, 4, stride=2),
    Stage("gate", True, 2, 2, 2, 3, 4, True, 3, stride=2),
]
STRIDED_MODELS = "grey-fast-v4", "rgb-fast-v5", "volume-fast-v4"  # one of each shape
ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
)
NUMPY_MODES = {"zeros": "constant", "replicate": "edge", "circular": "wrap"}


def operator(patch=(3, 3), filters=None, dtype=torch.float32, seed=0):
    op = cs.AnalysisOperator(patch, filters, dtype=dtype)
    op.reset_parameters(seed=seed)
    return op


def network(patch=(3, 3), dtype=torch.float32, stages=2, **options):
    """With every parameter off its starting value."""
    net = cs.UnrolledDenoiser(operator(patch, dtype=dtype), stages=stages, **options)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return net


def small_ridge_prior(seed=0, spread=0.2):
    """In float64, with every potential off its starting value."""
    prior = cs.RidgePrior(operator((3, 5), 5, torch.float64, seed))
    generator = torch.Generator().manual_seed(seed)
    prior.potentials.data += spread * torch.randn(4, 5, generator=generator)
    return prior


def dense_responses(op, x, mode="reflect", same=True, zero_mean=False):
    """One dense float64 convolution, on borders as NumPy makes them."""
    x, matrix = x.double(), op.matrix().double()
    for axis, taps in enumerate(op.patch_shape if same else (), 2):
        widths = (taps - 1) // 2, taps // 2
        index = np.pad(np.arange(1, x.shape[axis] + 1), widths, NUMPY_MODES.get(mode, mode))
        zero = torch.zeros_like(x.narrow(axis, 0, 1))
        x = torch.cat([zero, x], axis).index_select(axis, torch.from_numpy(index))
    matrix = matrix - zero_mean * matrix.mean(1, keepdim=True)
    filters = matrix.reshape(-1, 1, *op.patch_shape).repeat(x.shape[1], 1, *[1] * op.spatial_dims)
    return (F.conv1d, F.conv2d, F.conv3d)[op.spatial_dims - 1](x, filters, groups=x.shape[1])


def weights_in_blocks(stage):
    """The mixer is the mean of its turns, so that no energy is negative."""
    dense = stage._replace(in_blocks=False)
    analysis, synthesis, mixer, gains, inertia = dense.unpack(stage_weights(dense))
    mixer = sum(mixer.roll([n * len(mixer) // 4] * 2, (0, 1)) for n in range(4)) / 4
    matrices = zip((analysis, synthesis, mixer), stage.cycles(), strict=True)
    blocks = [c4.as_blocks(matrix, *axes) for matrix, axes in matrices]
    return torch.cat([*blocks, gains.flatten(), torch.rand(len(mixer)), inertia.flatten()])


def stage_weights(stage):
    if getattr(stage, "in_blocks", False):
        return weights_in_blocks(stage)
    vertical, *parameters, horizontal = (torch.randn(s).double() for s in stage.weight_shapes())
    pieces = oblique.normalize(vertical), *map(abs, parameters), oblique.normalize(horizontal)
    return torch.cat([piece.flatten() for piece in pieces])


def check_step(module, stage, shape, dilation, rows, device="cpu", phase=0):
    """A backend's whole step against float64, with one row of weights or one for each image."""
    *images, incoming = torch.randn(4, shape[0], stage.channels, *shape[1:]).double()
    added = torch.randn(rows, sum(a * b for a, b in stage.step_shapes())) / 2
    weights = torch.stack([stage_weights(stage) for _ in range(rows)])
    exact, options = (incoming, *images, torch.cat([weights, added], 1)), (stage, dilation, phase)
    single = [tensor.float().to(device) for tensor in exact]
    assert_near(
        module.step_forward(*single[1:], *options), reference.step_forward(*exact[1:], *options)
    )
    wanted = reference.step_backward(*exact, *options)
    for pair in zip(module.step_backward(*single, *options), wanted, strict=True):
        assert_near(*pair, 1e-4)


def training_problem(shapes, steps=1, batch_size=37, weights=(50.0, 20.0, 0.1)):
    """An objective, a point and batches of flattened patches."""
    point = torch.cat([oblique.normalize(torch.randn(s).double()).flatten() for s in shapes])
    batches = torch.randn(steps, batch_size, int(np.prod([taps for _, taps in shapes])))
    return Objective(shapes, *weights), point, oblique.normalize(batches.cumsum(2))


def tangent(objective, point, gradient):
    pairs = zip(objective.unpack(point), objective.unpack(gradient), strict=True)
    return torch.cat([oblique.project(*pair).flatten() for pair in pairs])


def assert_near(found, wanted, tolerance=1e-5):
    """The largest difference, relative to the largest wanted value."""
    found, wanted = (torch.as_tensor(t).detach().cpu() for t in (found, wanted))
    assert found.shape == wanted.shape
    assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()


def assert_unit_rows(op):
    """Of the stored weights; `factors` has them in any case."""
    for weight in op.weights:
        assert_near(weight.norm(dim=1), torch.ones(len(weight)))


def blurred_spectrum(dims=2):
    """Of unit variance, with neighbours that correlate by about 0.6."""
    profile = torch.tensor([4.0, 3.7, 3.2, 2.4, 1.2, 0.4, 0.15], dtype=torch.float64)
    profile /= profile @ cosines.shares(1)
    return functools.reduce(lambda a, b: a[..., None] * b, [profile] * dims)[None]


def correlated(sigma):
    return cs.NoiseModel((Gaussian(sigma),), blurred_spectrum())


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def environment(**variables):
    paths = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": paths} | variables


def python(*arguments, check=True, **variables):
    """Run a new interpreter, with these environment variables."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment(**variables), timeout=280
    )
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done


def assert_smoother(result, noisy):
    """The same picture, with less noise."""
    result, noisy = (np.asarray(each, float) for each in (result, noisy))
    assert result.shape == noisy.shape and 0 < (result - noisy).std() < 0.5 * noisy.std()
    assert np.abs(np.diff(result)).mean() < 0.8 * np.abs(np.diff(noisy)).mean()


def truncate(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    return path
