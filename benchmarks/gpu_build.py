"""Build every CUDA kernel that the shipped models, `fit` and training use. It needs no GPU.

Each kernel is built in a child process, since a compiler may abort. The status is 1 if a build
fails, or if a forward kernel for grey pictures spills registers.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from common import table

import csaol_torch as cs
from csaol_torch.kernels import search
from csaol_torch.kernels.cuda import compiler
from csaol_torch.kernels.cuda.separable import Kernel
from csaol_torch.kernels.filtering import stage_for
from csaol_torch.kernels.spec import DenseStage, Objective
from csaol_torch.models.files import shipped_models

ARCHITECTURES = 75, 80, 86, 89, 90, 120
# What a block may ask for, in KiB.
SHARED_MEMORY = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 120: 99}
TRITON_TYPES = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


class Build(NamedTuple):
    """`build(*arguments, architecture)` gives a `Figures` for each kernel."""

    direction: str
    build: Any
    arguments: tuple


class Figures(NamedTuple):
    kernel: str
    seconds: float
    registers: int
    spilled: int


def busy_seconds():
    """Of this process and its children, so that other work on the machine does not count."""
    return sum(os.times()[:4])


def separable(kernel, architecture):
    """Its two kernels are built together, so each shows the time of both."""
    compiler.version()  # loads the library
    began = busy_seconds()
    log = compiler.build(kernel.constants(), architecture).log
    seconds = busy_seconds() - began
    pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    found = re.findall(pattern, log, re.S)
    assert len(found) == 2, log
    return [Figures(name, seconds, int(used), int(spilled)) for name, spilled, used in found]


def in_triton(launches, *arguments):
    """Compile what `launches(*arguments)` would launch."""
    from csaol_torch.kernels.cuda.with_triton import objective, patches, sampling, training

    *arguments, architecture = arguments
    found = {}

    def build(kernel, grid, *values, **options):
        if kernel.__name__ not in found:
            found[kernel.__name__] = compiled(kernel, values, options, architecture)

    for module in (objective, patches, sampling, training):
        mock.patch.object(module, "launch", build).start()
    launches(*arguments)
    return list(found.values())


def compiled(kernel, values, options, architecture):
    import triton
    from triton.backends.compiler import GPUTarget

    signature, constants = {}, {}
    for parameter, value in zip(kernel.params, values, strict=True):
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif torch.is_tensor(value):
            signature[parameter.name] = TRITON_TYPES[value.dtype]
        else:
            signature[parameter.name] = "i32" if abs(value) < 2**31 else "i64"
    source, began = triton.compiler.ASTSource(kernel, signature, constants), busy_seconds()
    built = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    seconds = busy_seconds() - began
    if built.metadata.shared > 1024 * SHARED_MEMORY.get(architecture, 99):
        raise MemoryError(f"{kernel.__name__} needs {built.metadata.shared} bytes of shared memory")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return Figures(kernel.__name__, seconds, registers, stack)


def dense_step(stage, backward):
    from csaol_torch.kernels.cuda.with_triton import patches

    x, weights = torch.zeros(1, stage.planes, 5, 7), torch.zeros(1, stage.step_weights)
    step = functools.partial(patches.step_backward, x) if backward else patches.step_forward
    step(x, x, x, weights, stage, 1)


def sample(patch, channels, normalized):
    from csaol_torch.kernels.cuda.with_triton import sampling

    options = {"center": normalized, "normalize": normalized, "span_channels": channels > 1}
    stream = cs.PatchStream(torch.rand(channels, *patch), patch, **options)
    sampling.sample(stream.pool, 2**62, 0, 4)


def descent(shapes):
    from csaol_torch.kernels.cuda.with_triton import training

    taps = int(torch.tensor(shapes)[:, 1].prod())
    problem, cpu = Objective(shapes, 1.0, 1.0, 1.0), torch.device("cpu")
    training._Rounds(problem, (1, 500, taps), search.WINDOW + 9, cpu, 0).launch(1)


def jobs_of(model):
    if isinstance(model, cs.RidgePrior):  # a GPU runs it on its own convolutions
        return
    for direction in ("forward", "backward"):
        backward = direction == "backward"
        if isinstance(model, cs.AnalysisOperator):  # every solver runs on Huber potentials
            stage = stage_for("huber", True, [weight.shape for weight in model.weights])
            yield Build(direction, separable, (Kernel(stage, False, backward),))
        elif isinstance(model.spec, DenseStage):
            yield Build(direction, in_triton, (dense_step, model.spec, backward))
        else:
            for spec in {run.spec for run in model.packed_stages(None, torch.float32).runs}:
                yield Build(direction, separable, (Kernel(spec, True, backward),))


def all_jobs():
    """Each job with its users. Models of one shape share their kernels."""
    users = {}
    for name in shipped_models():
        for job in jobs_of(cs.load(name)):
            users.setdefault(job, []).append(name)
    for patch in ((7, 7), (5, 5, 5)):
        name, shapes = f"fit {patch}", tuple((taps + 1, taps) for taps in patch)
        users[Build("forward", in_triton, (sample, patch, 1, True))] = [name]
        users[Build("both", in_triton, (descent, shapes))] = [name]
    for patch, channels in (((64, 64), 1), ((64, 64), 3), ((32, 32, 32), 1)):
        job = Build("forward", in_triton, (sample, patch, channels, False))
        users[job] = [f"training on {(channels, *patch)}"]
    return users


def in_a_child(job, architecture):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(job.build, *job.arguments, architecture).result()


def rows(jobs, architectures, failures):
    for job, users in jobs.items():
        names = ", ".join(users)
        for architecture in architectures:
            try:
                built = in_a_child(job, architecture)
            except Exception as error:
                failures.append(f"{names}, {job.direction}, sm_{architecture}: {error!r}")
                continue
            for kernel, seconds, registers, spilled in built:
                figures = f"{seconds:.1f}", registers, spilled
                yield names, kernel, job.direction, f"sm_{architecture}", *figures
                if spilled and "grey" in names and job.direction == "forward":
                    failures.append(f"{names}: {kernel} spills on sm_{architecture}")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--architectures", nargs="+", type=int, default=ARCHITECTURES)
    options.add_argument("--only", default="", help="build only for users whose name has this")
    arguments, failures = options.parse_args(), []
    torch.set_num_threads(1)  # a forked child cannot use its parent's threads
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # before NVRTC loads; what it has cached prints no log
    import triton

    print(f"torch {torch.__version__}, NVRTC {compiler.version()}, Triton {triton.__version__}")
    jobs = {job: users for job, users in all_jobs().items() if arguments.only in " ".join(users)}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        header = ["used by", "kernel", "pass", "GPU", "seconds", "registers", "spilled bytes"]
        table(header, rows(jobs, arguments.architectures, failures))
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
