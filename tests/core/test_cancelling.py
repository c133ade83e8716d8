import threading

import pytest
import torch

import csaol_torch as cs


class SetAfter(threading.Event):
    """An event that is set when it has been asked so often."""

    def __init__(self, patience):
        super().__init__()
        self.patience, self.asked = patience, 0

    def is_set(self):
        self.asked += 1
        return self.asked > self.patience


CALLS = {
    "denoise": lambda y: cs.denoise(y),
    "deblur": lambda y: cs.deblur(y, torch.ones(3, 3), 10.0, "fast"),
    "train": lambda y: torch.tensor(
        cs.learn_denoiser(y, init="grey-v1", steps=2, crop=16, progress=False).result.losses
    ),
}


@pytest.mark.filterwarnings("ignore::csaol_torch.NoiseWarning")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_stops_anywhere_and_leaves_nothing_behind(name, photograph):
    noisy, never = cs.add_noise(photograph[:, :48, :48], 10), SetAfter(10**9)
    expected = CALLS[name](noisy)
    with cs.cancellable(never):
        assert torch.equal(CALLS[name](noisy), expected)
    for tenths in range(10):
        stop = SetAfter(never.asked * tenths // 10)
        with pytest.raises(cs.Cancelled), cs.cancellable(stop):
            CALLS[name](noisy)
        assert stop.asked < stop.patience + 30 and torch.is_grad_enabled()
    assert torch.equal(CALLS[name](noisy), expected)


def test_cleaning_up_and_other_threads_go_on():
    stop, values, done = threading.Event(), torch.ones(2), []
    with pytest.raises(cs.Cancelled), cs.cancellable(stop):
        with torch.no_grad():
            stop.set()
        other = threading.Thread(target=lambda: done.append(values + 1))
        other.start()
        other.join()
        try:
            values.zero_()
        finally:
            done.append(values + 1)
    assert torch.is_grad_enabled() and [each.tolist() for each in done] == [[2, 2]] * 2
