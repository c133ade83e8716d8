import torch
from helpers import ROOT, TORCHRUN, assert_near, network, operator, python, same_weights
from learning.two_ranks import joined_batches, steps
from skimage import data

import csaol_torch as cs


def test_two_ranks_act_as_one_process_on_the_joined_batch(tmp_path, colour):
    python(*TORCHRUN, ROOT / "tests" / "learning" / "two_ranks.py", tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=False) for rank in (0, 1))
    assert not torch.equal(first["patches"], second["patches"])
    assert torch.equal(first["steps"], second["steps"])
    assert_near(first["steps"], steps(joined_batches(), None), 1e-4)
    assert same_weights(first["op"], second["op"]) and same_weights(first["net"], second["net"])
    assert not same_weights(first["net"], network())
    assert same_weights(first["unrolled"], second["unrolled"])
    assert not same_weights(first["unrolled"].denoiser, network())
    assert same_weights(first["shipped"], second["shipped"])
    assert not same_weights(first["shipped"], cs.load("grey-fast-v4"))

    cs.fit(
        alone := operator(), cs.PatchStream(data.camera(), (3, 3)), max_steps=250, progress=False
    )
    noisy = cs.add_noise(colour, 20)
    together, single = (cs.psnr(cs.denoise(noisy, 20, op), colour) for op in (first["op"], alone))
    assert together > single - 0.05 and single > 26
