import shutil
import sys

import pytest
from helpers import ROOT, python
from platforms import stand_in

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("c++"), reason="needs Linux and a C++ compiler"
    ),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    stand_in.build(path := tmp_path_factory.mktemp("stand_in") / "stand_in.so")
    return path


@pytest.mark.parametrize("rules", ["cuda", "mps"])
def test_every_public_call_gives_what_the_cpu_gives(library, rules):
    python(ROOT / "tests" / "platforms" / "public_calls.py", library, rules)


@pytest.mark.parametrize(
    "rules, call, refusal",
    [("cuda", "x.median(0)", "refuses median"), ("mps", "x.double()", "no float64")],
)
def test_the_stand_in_refuses(library, rules, call, refusal):
    setup = (
        f"import torch; from platforms import stand_in as s; d = s.install(r'{library}', '{rules}')"
    )
    done = python("-c", f"{setup}; x = torch.ones(3, device=d); {call}", check=False)
    assert refusal in done.stderr
