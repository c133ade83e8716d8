"""`csaol doctor`: what a bug report needs. It goes on after a failure, since that is the news."""

import functools
import importlib.metadata
import os
import platform
import warnings
from collections.abc import Callable

import torch
from jsonargparse import Namespace

from .. import __version__
from ..data.patches import PatchStream
from ..kernels import ops
from ..kernels.choice import FUSED
from ..kernels.cuda import compiler
from ..learning.fit import fit
from ..models.defaults import default_model
from ..models.files import load
from ..models.proximal import ProximalDenoiser
from ..nn.operator import AnalysisOperator
from ..nn.prior import AnalysisPrior
from ..restore.execute.device_choice import seconds_to_denoise
from .devices import choose_device

_PACKAGES = "torch", "numpy", "llvmlite", "numba", "cuda-bindings", "triton"
_VARIABLES = "CSAOL_BACKEND", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"
_TIMED_EDGE = 512


def doctor(options: Namespace) -> int:
    devices = [choose_device(options.device)] if options.device else _devices()
    print(f"csaol_torch {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {_version(name)}" for name in _PACKAGES))
    print(f"torch's CUDA: {torch.version.cuda or 'none'}")
    if torch.version.cuda:
        _report("NVRTC", compiler.version)
    for name in filter(os.environ.get, _VARIABLES):
        print(f"{name}={os.environ[name]}")
    if not torch.cuda.is_available():
        cause = "finds no GPU or no driver" if torch.version.cuda else "was built without CUDA"
        print(f"no CUDA device: this torch {cause}")
    ran = [_examine(device) for device in devices]
    return int(not all(ran))


def _devices() -> list[torch.device]:
    found = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if found else 0
    return [torch.device("cpu"), *(torch.device(str(found), n) for n in range(count))]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _examine(device: torch.device) -> bool:
    """Whether everything ran."""
    print()
    if not _report(str(device), lambda: _description(device)):
        return False
    models = (
        default_model(),
        default_model(colour=True),
        default_model(deep=True),
        default_model("best"),
        "operator-v1",
    )
    checks: dict[str, Callable[[], str]] = {
        name: functools.partial(_kernel_of, name, device) for name in models
    }
    checks |= {
        "training a network": lambda: _kernel_of(models[0], device, trained=True),
        "learning an operator": lambda: _fitting(device),
        f"denoise, {_TIMED_EDGE}x{_TIMED_EDGE}": lambda: _timing(device),
    }
    ran = [_report(f"  {name}", check) for name, check in checks.items()]
    return all(ran)


def _report(name: str, check: Callable[[], str]) -> bool:
    """Print what a check finds, with the warnings that say why a kernel does not serve."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            found, ran = check(), True
        except Exception as error:  # compilers and drivers raise every type
            found, ran = f"failed ({type(error).__name__}: {' '.join(str(error).split())})", False
    reasons = [str(each.message) for each in caught if each.category is RuntimeWarning]
    print(f"{name}: {'; '.join([found, *reasons])}", flush=True)
    return ran


def _description(device: torch.device) -> str:
    if device.type == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name", platform.processor())
        unit = torch.backends.cpu.get_cpu_capability()
        return f"{name}, {unit}, {torch.get_num_threads()} of {os.cpu_count()} threads"
    if device.type != "cuda":
        return "no fused kernels exist for this kind of device"
    gpu = torch.cuda.get_device_properties(device)
    free, total = (size / 2**30 for size in torch.cuda.mem_get_info(device))
    return f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {free:.1f} of {total:.1f} GiB free"


def _verdict(backend: str) -> str:
    return f"fused kernel ({backend})" if backend in FUSED else f"plain torch ({backend})"


def _kernel_of(name: str, device: torch.device, trained: bool = False) -> str:
    """Run the model once, since the CPU's kernels are compiled only then."""
    model = load(name, device=device).requires_grad_(trained)
    x = torch.ones(1, getattr(model, "channels", 1), *[8] * model.spatial_dims, device=device)
    if not hasattr(model, "spec"):
        AnalysisPrior(model, potential="huber").grad(x)
        return _verdict(ops.backend_of("stage", ProximalDenoiser(model).spec, x))
    result = model(x.requires_grad_(trained), 1.0)
    if trained:
        result.sum().backward()
    return _verdict(ops.backend_of("step", model.spec_for(x), x))


def _fitting(device: torch.device) -> str:
    op = AnalysisOperator(device=device)
    stream = PatchStream(torch.arange(256.0).view(16, 16).sin())
    backend = fit(op, stream, max_steps=1, progress=False).backend
    lacks_triton = device.type == "cuda" and _version("triton") == "not installed"
    return _verdict(backend) + "; its kernels need Triton" * lacks_triton


def _timing(device: torch.device) -> str:
    return f"{1e3 * seconds_to_denoise(device, _TIMED_EDGE):.1f} ms"
