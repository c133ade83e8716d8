import gc
import os

import numpy as np
import pytest
import torch
from skimage import data

import csaol_torch as cs
from csaol_torch import cli


def pytest_configure(config):
    """The workers of `-n` share the cores, and so do the processes that they start."""
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    """The imported libraries hold millions of objects, which each collection would visit."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photograph():
    """(1, 128, 144) grey levels."""
    return torch.from_numpy(data.camera()[None, 100:228, 180:324].astype(np.float32))


@pytest.fixture(scope="session")
def colour():
    return torch.from_numpy(data.astronaut()[40:136, 170:274].astype(np.float32)).permute(2, 0, 1)


@pytest.fixture(scope="session")
def scene():
    """(1, 256, 256) grey levels, with flat parts, edges and texture."""
    return torch.from_numpy(data.camera().astype(np.float32)).view(1, 256, 2, 256, 2).mean((2, 4))


@pytest.fixture(scope="session")
def volume(scene):
    """(1, 24, 48, 48): a picture that drifts."""
    return torch.stack([scene[:, 40 + n // 2 :, 90:138][:, :48] for n in range(24)], 1)


@pytest.fixture
def folder(tmp_path, photograph):
    """Three small grey PNG files."""
    for index, part in enumerate(photograph.chunk(3, -1)):
        cs.write_image(tmp_path / "images" / f"{index}.png", part)
    return tmp_path / "images"


@pytest.fixture
def csaol(capsys):
    """Run a command in this process, check its status, and return what it printed."""

    def run(*arguments, status=0):
        found, printed = cli.main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def stack(volume):
    """(8, 40, 48) noisy 16-bit counts."""
    return cs.add_noise(volume[0, :8, :40] * 8 + 1000, 80).numpy().astype(np.uint16)


@pytest.fixture
def denoised(csaol, tmp_path):
    """Run `csaol denoise`, check which warning it gives, and return the output's path."""

    def run(source, name=None, *flags, warning=None):
        out = tmp_path / "out" / (name or source.name)
        printed = csaol("denoise", source, "--out", out, "--quiet", *flags)
        losses = [line for line in printed.err.splitlines() if "carry over" in line]
        assert any(warning in line for line in losses) if warning else not losses
        return out

    return run


@pytest.fixture
def refused(csaol, tmp_path):
    """Check that `csaol denoise` gives one line that names the cause, and writes nothing."""

    def run(source, cause, name=None):
        out = tmp_path / "refused"
        printed = csaol(
            "denoise", source, "--out", out / (name or source.name), "--quiet", status=1
        )
        (line,) = printed.err.splitlines()
        assert cause in line and source.name in line
        assert not out.exists() or not any(out.iterdir())

    return run
