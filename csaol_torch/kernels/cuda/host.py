"""The CUDA source on the CPU, through the host's C++ compiler. It is for tests, and slow."""

import ctypes
import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from .compiler import SOURCES, program

_one_block = threading.Lock()  # shared memory is a static variable there


def compile_text(text: str, target: Path, *options: str) -> None:
    """With `$CXX`, or else `c++`. The text may include the files of `source/`."""
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-pthread", f"-I{SOURCES}"]
    command += [*options, "-xc++", "-", "-o", str(target)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the host's compiler failed: {done.stderr}")


class Module:
    """As `driver.Module`, for arguments that point into the host's memory."""

    def __init__(self, constants: Mapping[str, int]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "stage.so"
            compile_text(program(constants, "host.cpp"), path, "-shared", "-fPIC")
            self.library = ctypes.CDLL(str(path))

    def resident(self, name: str, threads: int) -> int:
        """One, in truth. A few more make the tests cut their images into bands."""
        return 6

    def launch(
        self, name: str, blocks: int, threads: int, arguments: ctypes.Structure, stream: int
    ) -> None:
        self.run(name, range(blocks), threads, arguments)

    def run(self, name: str, blocks: range, threads: int, arguments: ctypes.Structure) -> None:
        with _one_block:
            self.library.run(
                name.encode(), blocks.start, blocks.stop, threads, ctypes.byref(arguments)
            )
