import itertools

import pytest
import torch
from helpers import assert_near, operator
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import csaol_torch as cs


def first(batches, count=2):
    return torch.stack(list(itertools.islice(batches, count)))


def test_every_kind_of_source_gives_the_same_patches(folder):
    paths = sorted(folder.iterdir())
    images = list(map(cs.read_image, paths))
    dataset = datasets.ImageFolder(folder.parent, transforms.Grayscale())
    wanted = first(cs.PatchStream(folder))
    for source in (paths, images, torch.stack(images), dataset):
        assert torch.equal(first(cs.PatchStream(source)), wanted)
    assert_near(wanted.flatten(2).norm(dim=2), torch.ones(2, 500))
    assert wanted.mean((2, 3)).abs().max() < 1e-6


def test_patches_are_uniform_over_all_positions():
    images = [torch.arange(12.0).reshape(3, 4), 100 + torch.arange(4.0).reshape(2, 2)]
    patches = first(cs.PatchStream(images, (2, 2), batch_size=3500, center=False, normalize=False))
    corners, counts = patches[..., 0, 0].unique(return_counts=True)
    assert corners.tolist() == [0, 1, 2, 4, 5, 6, 100] and (counts - 1000).abs().max() < 120


def test_seeded_and_resumable(photograph):
    state, stream = torch.get_rng_state(), cs.PatchStream(photograph, seed=3)
    assert not torch.equal(first(stream), first(cs.PatchStream(photograph)))
    (resumed := cs.PatchStream(photograph)).load_state_dict(stream.state_dict())
    assert torch.equal(first(resumed), first(stream))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
def test_two_workers_in_two_epochs_give_four_repeatable_streams(photograph):
    def run():
        loader = DataLoader(cs.PatchStream(photograph, batch_size=4), None, num_workers=2)
        return torch.cat([first(loader), first(loader)])

    assert len((batches := run()).unique(dim=0)) == 4
    assert torch.equal(batches, run())


def test_patches_can_span_the_channels(colour):
    assert first(cs.PatchStream(colour, (5, 4), span_channels=True)).shape == (2, 500, 3, 5, 4)


def test_memory_follows_the_sample():
    stream = cs.PatchStream(image := torch.rand(2000, 2000), (100, 100), batch_size=1000)
    assert stream.take(1).shape == (1, 1000, 100, 100)
    assert stream.pool.pixels.nbytes < 1.2 * image.nbytes


def test_images_beyond_the_memory_limit_give_a_share_from_all_over():
    images = (torch.rand(32, 32) + index for index in range(200))
    with pytest.warns(UserWarning, match="a random 10%"):
        pixels = cs.PatchStream(images, max_bytes=20 * 4096).pool.pixels
    assert pixels.nbytes == 20 * 4096 and pixels.min() < 50 and pixels.max() > 150


def test_a_too_small_image_is_named_and_skipped():
    with pytest.warns(UserWarning, match=r"image 1: \(6, 9\) is smaller"):
        stream = cs.PatchStream([torch.rand(7, 7), torch.rand(6, 9), torch.rand(9, 8)])
    assert len(stream.take(1)[0].unique(dim=0)) == 1 + 6


def test_sources_with_nothing_to_learn_from(tmp_path):
    for source, cause in (
        (torch.full((20, 20), 0.1), "only flat patches"),
        (torch.full((20, 20), torch.inf), "missing pixels"),
        (tmp_path, "has no images"),
        (tmp_path / "missing", "No such file"),
    ):
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            cs.PatchStream(source)


def test_cosparse_signals_have_their_zeros_their_length_and_their_noise():
    op = operator((4, 5))
    clean, noisy = (cs.cosparse_signals(op, 400, cosparsity=7, noise=n) for n in (0, 0.05))
    assert (op(clean).abs() < 1e-5).sum((1, 2)).min() >= 7
    assert_near(clean.flatten(1).norm(dim=1), torch.ones(400))
    assert (noisy - clean).std() == pytest.approx(0.05, rel=0.05)
