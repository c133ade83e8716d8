"""`fit` on Train400, against autograd with geoopt and against pymanopt's conjugate gradient."""

import statistics

import plain
import torch
from common import images, parser, seconds, start, table, timed

import csaol_torch as cs
from csaol_torch.core import cost, multilinear

WEIGHTS = cs.CosparseLoss().weights_for(cs.AnalysisOperator())
LEVEL = 0.02  # a cost this close to ours counts as the same


def objective(factors, patches):
    data = cost.sparsity(multilinear.multiply(patches, factors), WEIGHTS[0]) / len(patches)
    return data + cost.penalties(factors, *WEIGHTS[1:])


def random_operator(seed):
    op = cs.AnalysisOperator()
    op.reset_parameters(seed=seed)
    return op


def geoopt_step(pictures):
    import geoopt

    factors = [
        geoopt.ManifoldParameter(factor.detach(), manifold=geoopt.Sphere())
        for factor in random_operator(0).factors
    ]
    optimizer = geoopt.optim.RiemannianSGD(factors, lr=1e-2)
    sample = plain.patch_sampler(pictures, (7, 7), 500)

    def step():
        optimizer.zero_grad()
        objective(factors, sample()).backward()
        optimizer.step()

    return seconds(step, 2)


def pymanopt_run(patches, held_out, goal):
    """The seconds until the held-out cost is at `goal`, or None, and the lowest that it got."""
    import pymanopt

    manifold = pymanopt.manifolds.Product([pymanopt.manifolds.Oblique(7, 8)] * 2)

    @pymanopt.function.pytorch(manifold)
    def function(first, second):
        return objective([first.T.float(), second.T.float()], patches).double()

    optimizer = pymanopt.optimizers.ConjugateGradient(max_time=30, verbosity=0, log_verbosity=1)
    first = [factor.detach().double().numpy().T for factor in random_operator(0).factors]
    log = optimizer.run(pymanopt.Problem(manifold, function), initial_point=first).log["iterations"]
    lowest = float("inf")
    for moment, point in list(zip(log["time"], log["point"], strict=True))[::5]:
        factors = [torch.from_numpy(factor.T).float() for factor in point]
        if (lowest := min(lowest, float(objective(factors, held_out)))) <= goal:
            return moment - log["time"][0], lowest
    return None, lowest


def rows(data):
    pictures = torch.cat(images(data / "Train400"))
    stream, held_out = cs.PatchStream(pictures[:, None]), cs.PatchStream(pictures[:, None], seed=1)
    held_out = held_out.take(100).flatten(0, 1)
    cs.fit(random_operator(0), stream, max_steps=10, progress=False)
    runs = []
    for op in map(random_operator, range(5)):
        result, time = timed(lambda op=op: cs.fit(op, stream, progress=False))
        runs.append((time, time / result.steps, objective(op.factors, held_out).item()))
    whole, step, reached = map(statistics.median, zip(*runs, strict=True))
    yield "a step of `fit`, with sampling and line search", f"{1e6 * step:.0f} µs", ""
    peer = geoopt_step(pictures)
    yield "a step of geoopt, with sampling", f"{1e6 * peer:.0f} µs, {peer / step:.1f}×", ""
    yield "a whole `fit`, median of five", f"{whole:.2f} s", f"{reached:.3f}"
    for batches in (10, 40):
        time, lowest = pymanopt_run(stream.take(batches).flatten(0, 1), held_out, reached + LEVEL)
        took = "never there" if time is None else f"{time:.1f} s, {time / whole:.1f}×"
        yield f"pymanopt on {500 * batches:,} patches, to the same cost", took, f"{lowest:.3f}"


if __name__ == "__main__":
    table(["work", "time", "held-out cost"], rows(start(parser(__doc__)).data))
