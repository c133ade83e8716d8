"""NVRTC, and the launch layer with NVIDIA's real bindings on a stand-in for the driver."""

import pytest
from helpers import ROOT, python

from csaol_torch.kernels.cuda import compiler, host
from csaol_torch.kernels.cuda.separable import Kernel
from csaol_torch.kernels.spec import Stage

pytest.importorskip("cuda.bindings")
HERE = ROOT / "tests" / "kernels"
SMALL = Kernel(Stage("log", True, 1, 2, 2, 2, 2), False, False)


@pytest.mark.slow
def test_the_launch_layer_keeps_the_drivers_rules(tmp_path, cxx):
    text = (HERE / "stand_in_driver.cpp").read_text("utf-8")
    host.compile_text(text, tmp_path / "libcuda.so.1", "-shared", "-fPIC")
    run = "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "with_stand_in_driver.py"
    assert "5 passed" in python(*run, LD_LIBRARY_PATH=str(tmp_path)).stdout


def test_a_known_gpu_gets_machine_code_a_later_one_ptx_and_an_earlier_one_an_error():
    assert compiler.build(SMALL.constants(), 86).image.startswith(b"\x7fELF")
    later = compiler.build(SMALL.constants(), 990).image
    assert b".entry sweep" in later and later.endswith(b"\0")
    with pytest.raises(RuntimeError, match="not sm_20"):
        compiler.build(SMALL.constants(), 20)


def test_a_failed_build_names_its_cause():
    with pytest.raises(RuntimeError, match="too much shared data"):
        compiler.build(SMALL.constants() | {"LANES": 1024, "ACROSS_TAPS": 9}, 86)
