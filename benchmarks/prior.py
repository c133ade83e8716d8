"""`AnalysisPrior.grad` against plain torch, `torch.compile` and the multiply-add peak."""

import copy
import functools
from typing import NamedTuple

import plain
import torch
from common import parser, seconds, seconds_in_turn, start, table

import csaol_torch as cs
from csaol_torch.kernels.cpu import compiler, threads

MULTIPLY_ADDS = 2 * (8 * 7 + 64 * 7)  # for a pixel: both passes of Ω, and of Ωᵀ
_CHAINS, _ITERATIONS = 6, 1_000_000


class _Memory(NamedTuple):
    address: int


def _trace_peak(code, _):
    given = code.pointer(code.arguments(_Memory).address)
    for share in code.shares():
        memory, chains = given.at(share * (2 + _CHAINS)), [code.variable() for _ in range(_CHAINS)]
        factor, term = memory[0], memory[1]
        for index, chain in enumerate(chains):
            chain[0] = memory[2 + index]
        for _ in code.loop(_ITERATIONS):
            for chain in chains:
                chain[0] = chain[0] * factor + term
        for index, chain in enumerate(chains):
            memory[2 + index] = chain[0]


def multiply_adds(count):
    """A job for `count` threads, in independent chains that stay in registers, and its size."""
    machine = compiler.host(4)
    memory = torch.full((count * (2 + _CHAINS) * machine.block,), 0.5)
    job = threads.BoundRoutine(compiler.routine(_trace_peak, None, machine), [memory], count)
    return job, count * _ITERATIONS * _CHAINS * machine.block


def against_peak(function, count):
    """Its seconds, and the multiply-adds a second of one thread and of `count`, timed in turn.

    Two virtual cores may be the halves of one real core, so the second need not be twice the first.
    """
    (one, ones_size), (every, size) = multiply_adds(1), multiply_adds(count)
    times = seconds_in_turn({"ours": function, "one": one, "every": every}, rounds=60)
    return times["ours"], ones_size / times["one"], size / times["every"]


def relative_error(result, exact):
    return float((result - exact).abs().max() / exact.abs().max())


@torch.no_grad()
def rows(most_threads):
    op = cs.load("operator-v1")
    prior, ways = cs.AnalysisPrior(op, potential="huber"), plain.huber_gradients(op)
    for shape in ((512, 512), (509, 487)):
        x = torch.randn(1, 1, *shape, generator=torch.Generator().manual_seed(0))
        exact = plain.huber_gradients(copy.deepcopy(op).double())["dense conv2d"](x.double())
        assert all(relative_error(way(x), exact) < 1e-4 for way in ways.values())
        for count in sorted({1, most_threads}):
            torch.set_num_threads(count)
            torch.compiler.reset()
            ours, alone, peak = against_peak(functools.partial(prior.grad, x), count)
            rate = MULTIPLY_ADDS * x.numel() / ours
            times = {name: seconds(functools.partial(way, x), 0.3) for name, way in ways.items()}
            ranked = sorted(times, key=times.get)
            compiled = min(
                seconds(functools.partial(torch.compile(ways[name], dynamic=False), x), 0.3)
                for name in ranked[:2]
            )
            yield (
                "×".join(map(str, shape)),
                count,
                f"{1e3 * ours:.2f}",
                f"{times[ranked[0]] / ours:.1f}× ({ranked[0]})",
                f"{compiled / ours:.1f}×",
                f"{rate / peak:.0%} of {peak / 1e9:.0f} G/s",
                f"{rate / alone / count:.0%}",
                f"{relative_error(prior.grad(x), exact):.0e}",
            )


@torch.no_grad()
def non_separable():
    op, x = cs.load("operator-v1"), torch.randn(1, 1, 512, 512)
    dense = cs.AnalysisOperator.from_factors([op.matrix()], patch_shape=op.patch_shape)
    ours = seconds(functools.partial(cs.AnalysisPrior(dense, potential="huber").grad, x))
    ways = [way for name, way in plain.huber_gradients(op).items() if "dense" in name]
    theirs = min(seconds(functools.partial(way, x)) for way in ways)
    print(f"\nAs one dense matrix: {1e3 * ours:.0f} ms; conv2d takes {theirs / ours:.1f}× that.")


if __name__ == "__main__":
    header = ["image", "threads", "ms", "best plain torch", "compiled"]
    header += ["of these threads' peak", "of as many lone cores'", "error"]
    table(header, rows(start(parser(__doc__, data=False)).threads))
    non_separable()
