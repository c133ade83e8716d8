"""A plugin for pydicom, whose own decoders lack grey JPEG of 12 bits and lossless JPEG."""

import functools
from typing import Any

import imagecodecs

_SYNTAXES = "1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70"


@functools.cache
def register(pydicom: Any) -> None:
    for syntax in _SYNTAXES:
        pydicom.pixels.get_decoder(syntax).add_plugin("csaol_torch", (__name__, "decoded"))


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


def decoded(frame: bytes, runner: Any) -> bytes:
    if runner.samples_per_pixel != 1:
        raise NotImplementedError("this kind of JPEG is only read in grey")
    return imagecodecs.jpeg_decode(frame).astype(f"<u{runner.bits_allocated // 8}").tobytes()
