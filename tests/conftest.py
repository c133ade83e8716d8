import numpy as np
import pytest
import torch
from skimage import data

import csaol_torch as cs
from csaol_torch import cli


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
