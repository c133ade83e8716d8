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
