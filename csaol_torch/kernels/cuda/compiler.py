"""From the CUDA source in `source/` to a GPU's machine code, by NVRTC. That needs no GPU."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

SOURCES = Path(__file__).parent / "source"


class Built(NamedTuple):
    """`image` is what the driver loads, and `log` has the registers and spills of each kernel."""

    image: bytes
    log: str


def program(constants: Mapping[str, int], main: str) -> str:
    """The text to compile: these constants, and then one of the source files."""
    lines = [f"constexpr int {name} = {int(value)};" for name, value in constants.items()]
    return "\n".join([*lines, f'#include "{main}"', ""])


def build(constants: Mapping[str, int], architecture: int) -> Built:
    """The stage for a GPU of this compute capability, such as 86.

    One that is newer than NVRTC gets PTX, which its driver translates.
    """
    nvrtc = _nvrtc()
    known = _checked(nvrtc.nvrtcGetSupportedArchs())
    older = [each for each in known if each <= architecture]
    if not older:
        raise RuntimeError(f"this NVRTC builds from sm_{min(known)} on, not sm_{architecture}")
    exact = architecture in known
    target = f"sm_{architecture}" if exact else f"compute_{max(older)}"
    names, texts = _files()
    text = program(constants, "stage.cu").encode()
    handle = _checked(nvrtc.nvrtcCreateProgram(text, b"main.cu", len(names), texts, names))
    try:
        options = [f"-arch={target}".encode(), b"-std=c++17", b"--ptxas-options=-v"]
        status = nvrtc.nvrtcCompileProgram(handle, len(options), options)[0]
        log = _output(handle, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            errors = [line for line in log.splitlines() if "error" in line]
            raise RuntimeError(f"NVRTC: {errors[0] if errors else status.name}")
        return Built(_output(handle, "CUBIN" if exact else "PTX"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)


def version() -> str:
    _, major, minor = _nvrtc().nvrtcVersion()
    return f"{major}.{minor}"


def _nvrtc() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc


@functools.cache
def _files() -> tuple[list[bytes], list[bytes]]:
    paths = sorted(SOURCES.glob("*.cu*"))
    return [path.name.encode() for path in paths], [path.read_bytes() for path in paths]


def _checked(returned: tuple[Any, ...]) -> Any:
    """The result of a call, if it has one. The bindings return their errors, and raise none."""
    status, *results = returned
    if int(status):
        raise RuntimeError(f"NVRTC: {status.name}")
    return results[0] if results else None


def _output(handle: Any, kind: str) -> bytes:
    """NVIDIA's bindings fill a bytes object in place."""
    nvrtc = _nvrtc()
    buffer = bytes(_checked(getattr(nvrtc, f"nvrtcGet{kind}Size")(handle)))
    _checked(getattr(nvrtc, f"nvrtcGet{kind}")(handle, buffer))
    return buffer
