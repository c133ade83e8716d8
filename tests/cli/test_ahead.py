"""A folder's next file is read and fitted while this one is restored."""

import threading

import pytest
import torch

import csaol_torch as cs
from csaol_torch.cli import jobs
from csaol_torch.restore.execute.memory import Work


@pytest.fixture
def noisy(tmp_path, photograph):
    for index, part in enumerate(photograph.chunk(3, -1)):
        cs.write_image(tmp_path / "in" / f"{index}.tif", cs.add_noise(part, 10 + 10 * index))
    return tmp_path / "in"


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(jobs, "_overlaps", lambda _: True)


@pytest.mark.usefixtures("two_threads")
def test_the_next_fit_runs_during_this_restoration(csaol, noisy, tmp_path, monkeypatch):
    fitted, plans, run, runs = threading.Semaphore(0), Work.plans, Work.run, []

    def waiting(*given):
        runs.append(fitted.acquire(timeout=30) if len(runs) < 2 else None)
        return run(*given)

    def telling(*given):
        found = plans(*given)
        if threading.current_thread() is not threading.main_thread():
            fitted.release()
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Work, "plans", telling)
        patch.setattr(Work, "run", waiting)
        csaol("denoise", noisy, "--out", tmp_path / "out")
    assert runs == [True, True, None]
    for file in noisy.iterdir():
        wanted = cs.denoise(cs.read_image(file))
        assert torch.equal(cs.read_image(tmp_path / "out" / file.name), wanted)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("most", [2**24, 10], ids=["read ahead", "too large for that"])
def test_a_bad_file_is_named_once_and_costs_no_other(csaol, noisy, tmp_path, monkeypatch, most):
    monkeypatch.setattr(jobs, "_MOST_ON_HOST", most)
    (noisy / "1.tif").write_bytes((noisy / "1.tif").read_bytes()[:2000])
    printed = csaol("denoise", noisy, "--out", tmp_path / "out", "--quiet", status=1)
    (error,) = printed.err.splitlines()
    assert "1.tif" in error and "wrote 2 of 3" in printed.out
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["0.tif", "2.tif"]
