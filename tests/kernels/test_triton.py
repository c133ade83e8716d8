import pytest
from helpers import ROOT, python


def test_every_kernel_in_the_interpreter():
    pytest.importorskip("triton")
    cases = ROOT / "tests" / "kernels" / "triton_interpreted.py"
    output = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", cases, TRITON_INTERPRET="1"
    ).stdout
    assert " passed" in output and "skipped" not in output
