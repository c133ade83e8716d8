import shutil

import pytest


@pytest.fixture(scope="session")
def cxx():
    if shutil.which("c++") is None:
        pytest.skip("needs a C++ compiler")
