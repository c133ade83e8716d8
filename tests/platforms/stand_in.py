"""A device with real values in the host's memory, which refuses what CUDA or MPS refuses.

Installing it changes torch for the whole process.
"""

import subprocess
import types
from pathlib import Path

import torch
import torchgen
import yaml

NAME = "standin"
# They raise on CUDA under `torch.use_deterministic_algorithms(True)`, as its documentation lists.
_NOT_DETERMINISTIC = """
    median.dim_values nanmedian.dim_values put_ histc _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d_backward avg_pool3d_backward.grad_input grid_sampler_2d_backward
    reflection_pad1d_backward.grad_input reflection_pad2d_backward
    reflection_pad3d_backward.grad_input
""".split()  # noqa: SIM905
_ONLY_FOR_SOME_SIZES = ["_adaptive_avg_pool2d"]  # on MPS


def build(library):
    root = Path(torch.__file__).parent
    paths = f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"
    source = Path(__file__).with_suffix(".cpp")
    options = "-std=c++20", "-shared", "-fPIC", "-o", library, *paths, "-lc10", "-ltorch_cpu"
    subprocess.run(["c++", source, *options], check=True)


def _without_a_kernel_on_mps():
    """By torch's own table of its operations."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    for entry in yaml.load(table.read_text("utf-8"), yaml.CSafeLoader):
        backends = " ".join(entry.get("dispatch", ())).replace(",", " ").split()
        served = {"MPS", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}
        if (
            "CPU" in backends
            and not served.intersection(backends)
            and "ufunc_inner_loop" not in entry
        ):
            yield entry["func"].partition("(")[0]


def install(library, rules):
    """Returns the device. `rules` is "cuda" or "mps"."""
    torch.ops.load_library(library)
    torch.utils.rename_privateuse1_backend(NAME)
    answers = {"is_initialized": True, "is_available": True, "_is_in_bad_fork": False}
    answers |= {"current_device": 0, "device_count": 1, "manual_seed_all": None, "_lazy_init": None}
    answers |= {"get_amp_supported_dtype": [torch.float16], "set_rng_state": None}
    answers |= {"get_rng_state": torch.get_rng_state()}
    functions = {name: lambda *_, answer=answer: answer for name, answer in answers.items()}
    torch._register_device_module(NAME, types.SimpleNamespace(**functions))
    if rules == "mps":
        torch.ops.stand_in.set_rules(False, [*_without_a_kernel_on_mps(), *_ONLY_FOR_SOME_SIZES])
    else:
        torch.ops.stand_in.set_rules(True, _NOT_DETERMINISTIC)

    for key in ("Conjugate", "Negative"):
        for name in ("_copy_from", "_copy_from_and_resize"):
            _aten.impl(name, torch.library.fallthrough_kernel, key)
    _aten.impl("convolution_overrideable", _on_host(torch.ops.aten.convolution), "PrivateUse1")
    _aten.impl("convolution_backward_overrideable", _on_host(_convolution_backward), "PrivateUse1")
    return torch.device(NAME, 0)


_aten = torch.library.Library("aten", "IMPL")


def _convolution_backward(gradient, x, weight, *options):
    *_, transposed, _, groups, _ = options
    outputs = weight.shape[1] * groups if transposed else len(weight)
    return torch.ops.aten.convolution_backward(gradient, x, weight, [outputs], *options)


def _on_host(function):
    def run(*arguments):
        if any(getattr(each, "is_cpu", False) for each in arguments):
            raise RuntimeError("an argument of a convolution is on the CPU")
        found = function(*(each.cpu() if torch.is_tensor(each) else each for each in arguments))
        if torch.is_tensor(found):
            return found.to(NAME)
        return tuple(each if each is None else each.to(NAME) for each in found)

    return run
