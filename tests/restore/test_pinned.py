import pinned
import pytest
import torch
from safetensors.torch import load_file

CASES = pinned.cases()


@pytest.mark.parametrize("name", CASES)
def test_denoise_gives_what_was_recorded(name):
    found, recorded = pinned.denoised(*CASES[name]), load_file(pinned.RECORD)[name]
    removed = (CASES[name][0] - recorded).nan_to_num().std()
    assert removed > 0
    torch.testing.assert_close(found, recorded, rtol=0, atol=0.01 * removed, equal_nan=True)
