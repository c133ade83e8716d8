"""A trained `UnrolledReconstructor` beside plug-and-play, TV and deepinv's unrolled DnCNN.

Both networks train for the same time, on Train400, and are scored on the middle of Set12's
pictures. TV's weight is the best one on those same pictures, which favours it.
"""

import functools
import multiprocessing
import resource
import statistics
import time

import deepinv
import peers
import torch
from common import images, parser, start, table, timed, validation

import csaol_torch as cs
from csaol_torch.core.solvers import largest_eigenvalue
from csaol_torch.io.images import image_files
from csaol_torch.learning.examples import Examples
from csaol_torch.physics.terms import LeastSquares

EDGE = 64
WEIGHTS = 0.003, 0.01, 0.03, 0.1, 0.3, 1.0


def super_resolution():
    return cs.Downsampling(2), 5.0


def mri():
    """A quarter of k-space: the middle 8%, and other columns at random."""
    priority = torch.rand(EDGE, generator=torch.Generator().manual_seed(0))
    priority[(torch.arange(EDGE) - EDGE // 2).abs() <= 0.04 * EDGE] = 2
    return cs.CartesianMRI(priority >= priority.topk(EDGE // 4).values[-1], real=True), 2.0


def tomography():
    return deepinv.physics.Tomography(angles=30, img_width=EDGE, normalize=True), 1.0


TASKS = {"super-resolution": super_resolution, "MRI": mri, "CT": tomography}


def measured(physics, clean, sigma, seed=0):
    y, generator = physics.A(clean), torch.Generator().manual_seed(seed)
    noise = torch.randn(y.shape, dtype=y.dtype, generator=generator)
    return y + sigma * noise * (2**0.5 if y.is_complex() else 1)


def middle(pictures):
    corners = [[(size - EDGE) // 2 for size in picture.shape[1:]] for picture in pictures]
    crops = [x[:, i : i + EDGE, j : j + EDGE] for x, (i, j) in zip(pictures, corners, strict=True)]
    return torch.stack(crops)


def squared_norm(physics):
    like = torch.zeros(1, 1, EDGE, EDGE)
    return float(largest_eigenvalue(lambda x: physics.A_adjoint(physics.A(x)), like, 20))


def total_variation(y, physics, weight, iterations=300):
    """From a smooth start, for a physics of any norm."""
    gain, right = squared_norm(physics), physics.A_adjoint(y)
    x = LeastSquares(lambda v: physics.A_adjoint(physics.A(v)) / gain, right / gain).smooth_fit()
    return peers.reconstruct_tv(y, physics, weight, iterations, x, gain)


def with_dncnn(physics, sigma, pictures, minutes):
    """deepinv's unrolled half-quadratic splitting, around a DnCNN that is small enough to learn."""
    gain = squared_norm(physics)
    scaled = deepinv.physics.LinearPhysics(
        A=lambda x: physics.A(x) / gain**0.5,
        A_adjoint=lambda y: physics.A_adjoint(y) / gain**0.5,
        max_iter=4,
        solver="CG",
    )
    dncnn = deepinv.models.DnCNN(1, 1, depth=5, nf=32, pretrained=None)
    torch.nn.init.zeros_(dncnn.out_conv.weight)  # so that it starts as the identity
    net = deepinv.optim.HQS(
        data_fidelity=deepinv.optim.L2(),
        prior=deepinv.optim.PnP(dncnn),
        stepsize=[20.0] * 5,
        max_iter=5,
        unfold=True,
        trainable_params=["stepsize"],
    )

    def restore(y):
        return 255 * net(y / gain**0.5 / 255, scaled)

    optimizer, began, step = torch.optim.Adam(net.parameters()), time.perf_counter(), 0
    while (share := (time.perf_counter() - began) / (60 * minutes)) < 1:
        optimizer.param_groups[0]["lr"], step = 2e-3 * (1 - share), step + 1
        clean = next(pictures)
        optimizer.zero_grad()
        (restore(measured(physics, clean, sigma, step)) - clean).square().mean().log().backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
    return restore


def rows(task, arguments):
    (physics, sigma), files = task(), image_files(arguments.data / "Train400")
    files = [path for path in files if path not in files[20::20]]  # those are for `--validate`
    pictures = (
        validation(arguments.data) if arguments.validate else images(arguments.data / "Set12")
    )
    y = measured(physics, clean := middle(pictures), sigma)

    @torch.no_grad()
    def scored(restore):
        restore(y[:1])
        result, seconds = timed(lambda: restore(y))
        scores = [cs.psnr(*pair, peak=255) for pair in zip(result, clean, strict=True)]
        return statistics.mean(scores), seconds / len(y)

    def reconstructed(y):
        return net(y, physics, sigma)

    net = cs.UnrolledReconstructor()
    yield "`reconstruct`", *scored(lambda y: cs.reconstruct(y, physics, sigma, "grey-v2"))
    each_weight = [functools.partial(total_variation, physics=physics, weight=w) for w in WEIGHTS]
    yield "TV", *max(map(scored, each_weight))
    yield "untrained", *scored(reconstructed)
    cs.train_reconstructor(
        net, files, physics, sigma=sigma, minutes=arguments.minutes, progress=False
    )
    yield "trained", *scored(reconstructed)
    peer = with_dncnn(physics, sigma, crops(files), arguments.minutes)
    yield "deepinv's, with a DnCNN", *scored(peer)


def crops(files):
    """Batches of two, as `train_reconstructor` takes them."""
    pictures = [cs.read_image(path) for path in files]
    examples, generator = Examples(pictures, [], [EDGE] * 2), torch.Generator().manual_seed(0)
    while True:
        yield examples.batch(2, generator)


def training_megabytes(iterations):
    """By how much one step on a picture of 256×256 raises the peak memory of a new process."""
    net, picture = cs.UnrolledReconstructor(iterations=iterations), torch.rand(256, 256)
    step = functools.partial(cs.train_reconstructor, steps=1, batch_size=1, progress=False)
    step(cs.UnrolledReconstructor(iterations=1), picture, cs.Downsampling(2), crop=16)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    step(net, picture, cs.Downsampling(2), crop=256)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024


def main():
    options = parser(__doc__)
    options.add_argument("--minutes", type=float, default=3.0, help="for each network")
    options.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    options.add_argument("--iterations", nargs="*", type=int, default=[3, 6, 20])
    options.add_argument("--validate", action="store_true", help="score held-out training data")
    arguments = start(options)
    for name in arguments.tasks:
        found = rows(TASKS[name], arguments)
        table([name, "dB", "ms"], ((who, f"{dB:.2f}", f"{1e3 * s:.0f}") for who, dB, s in found))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.imap(training_megabytes, arguments.iterations)
        table(["iterations", "MB"], zip(arguments.iterations, sizes, strict=True))


if __name__ == "__main__":
    main()
