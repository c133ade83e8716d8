"""A trained `UnrolledReconstructor` beside plug-and-play, TV and deepinv's unrolled DnCNN.

Both networks train for the same time, on Berkeley's pictures, and are scored on the middle of
Set12's. TV's weight is the best one on those same pictures, which favours it.
"""

import functools
import multiprocessing
import resource
import time

import deepinv
import torch
from common import images, parser, start, table, timed
from problems import coil_maps, columns, mean_psnr, measured, middle, squared_norm, total_variation

import csaol_torch as cs
from csaol_torch.io.images import image_files
from csaol_torch.learning.examples import Examples

EDGE = 64
WEIGHTS = 0.003, 0.01, 0.03, 0.1, 0.3, 1.0


def super_resolution():
    return cs.Downsampling(2), 5.0, EDGE


def mri():
    return cs.CartesianMRI(columns(EDGE, 4), real=True), 2.0, EDGE


def tomography():
    return deepinv.physics.Tomography(angles=30, img_width=EDGE, normalize=True), 1.0, EDGE


def multicoil_mri():
    """Eight coils and an eighth of k-space. The peers take only small real pictures."""
    edge = 224
    return cs.CartesianMRI(columns(edge, 8), coils=coil_maps(edge, 8)), 1.0, edge


TASKS = {
    "super-resolution": super_resolution,
    "MRI": mri,
    "CT": tomography,
    "multicoil": multicoil_mri,
}


def with_dncnn(physics, sigma, pictures, minutes):
    """deepinv's unrolled half-quadratic splitting, around a DnCNN that is small enough to learn."""
    gain = squared_norm(physics, torch.zeros(1, 1, EDGE, EDGE))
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
    physics, sigma, edge = task()
    files = image_files(arguments.data / ("Train400" if edge == EDGE else "BSDS400"))
    pictures = [cs.read_image(path).mean(0, keepdim=True) for path in files]
    held_out, pictures = pictures[20::20], [x for n, x in enumerate(pictures) if n % 20 or not n]
    tested = held_out if arguments.validate else images(arguments.data / "Set12")
    y = measured(physics, clean := middle(tested, edge), sigma)

    @torch.no_grad()
    def scored(restore):
        restore(y[:1])
        result, seconds = timed(lambda: restore(y))
        return mean_psnr(result.abs() if result.is_complex() else result, clean), seconds / len(y)

    def reconstructed(y):
        return net(y, physics, sigma)

    net = cs.UnrolledReconstructor()
    yield "`reconstruct`", *scored(lambda y: cs.reconstruct(y, physics, sigma))
    yield "untrained", *scored(reconstructed)
    cs.train_reconstructor(
        net, pictures, physics, sigma=sigma, crop=edge, minutes=arguments.minutes, progress=False
    )
    yield "trained", *scored(reconstructed)
    if edge == EDGE:
        weighted = [functools.partial(total_variation, physics=physics, weight=w) for w in WEIGHTS]
        yield "TV", *max(map(scored, weighted))
        peer = with_dncnn(physics, sigma, crops(pictures), arguments.minutes)
        yield "deepinv's, with a DnCNN", *scored(peer)


def crops(pictures):
    """Batches of two, as `train_reconstructor` takes them."""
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
    # First, since a new process inherits its parent's peak.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.imap(training_megabytes, arguments.iterations)
        table(["iterations", "MB"], zip(arguments.iterations, sizes, strict=True))
    for name in arguments.tasks:
        found = rows(TASKS[name], arguments)
        table([name, "dB", "ms"], ((who, f"{dB:.2f}", f"{1e3 * s:.0f}") for who, dB, s in found))


if __name__ == "__main__":
    main()
