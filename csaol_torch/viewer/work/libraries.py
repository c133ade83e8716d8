"""Keep Triton's copy of LLVM apart from the one that Mesa has loaded to draw the window."""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path


@functools.cache
def isolate_triton() -> None:
    """Load Triton's library so that it prefers its own symbols.

    On Linux it would else call into Mesa's LLVM, and end the process. Torch imports it for any
    optimizer, with or without a GPU.
    """
    package = importlib.util.find_spec("triton")
    if package and package.origin and hasattr(os, "RTLD_DEEPBIND"):
        for library in Path(package.origin).parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(str(library), os.RTLD_DEEPBIND)
