"""The flags of the commands that show a model or the product."""

from pathlib import Path

from . import shared
from .shared import Add, text


def show(add: Add) -> None:
    add("model", type=text, help="a file or a shipped name")
    add("--out", type=Path, help="a picture of the filters to write")
    add("--images", nargs="+", type=Path, help="measure the co-sparsity of their patches")
    shared.writing(add)


def export(add: Add) -> None:
    add("model", type=text, help="a file or a shipped name")
    add("--out", required=True, type=Path, help="the .onnx file to write")
    shared.writing(add)


def demo(add: Add) -> None:
    add("--out", type=Path, default=Path("csaol-demo"), help="the folder to write to")
    shared.writing(add)
    shared.running(add)


def doctor(add: Add) -> None:
    add("--device", type=text, help="the one to try; the CPU and every GPU if unset")
