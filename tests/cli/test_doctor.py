import pytest

import csaol_torch as cs
from csaol_torch.cli import doctor
from csaol_torch.kernels.cuda import checks, separable


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(doctor, "_TIMED_EDGE", 16)


def test_it_shows_versions_kernels_and_a_time(csaol):
    printed = csaol("doctor", "--device", "cpu").out
    assert f"csaol_torch {cs.__version__}" in printed and "torch 2." in printed
    assert printed.count("fused kernel (cpu)") == 7 and printed.endswith(" ms\n")


def test_it_says_why_a_kernel_does_not_serve(csaol, monkeypatch):
    def broken(*_):
        raise RuntimeError("no libnvrtc")

    monkeypatch.setattr(separable, "module_for", broken)
    checks.serves.cache_clear()
    with cs.use_backend("cuda-on-host"):
        printed = csaol("doctor", "--device", "cpu").out
    checks.serves.cache_clear()
    (line,) = [line for line in printed.splitlines() if line.startswith("  grey-v3")]
    assert "plain torch (convolutions)" in line and "no libnvrtc" in line


def test_a_failure_is_shown_and_the_other_checks_go_on(csaol, monkeypatch):
    monkeypatch.setattr(doctor, "_fitting", lambda device: 1 / 0)
    printed = csaol("doctor", "--device", "cpu", status=1).out
    assert "operator: failed (ZeroDivisionError" in printed and printed.endswith(" ms\n")
