"""One writer at a time for a store."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import csaol_torch as cs
from csaol_torch.core.files import locked

HOLDER = """
import sys
from csaol_torch.core.files import locked
with locked(sys.argv[1]):
    print(flush=True)
    input()
"""


def take(path):
    with locked(path):
        pass


def test_another_thread_is_refused_and_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), locked(path := tmp_path / "a.zarr"), ThreadPoolExecutor() as pool:
        for _ in range(2):
            assert "another run is writing" in str(pool.submit(take, path).exception())
        take(tmp_path / "b.zarr")
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_killed_run_does_not_block(tmp_path):
    command = [sys.executable, "-c", HOLDER, path := tmp_path / "a.zarr"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(OSError, match="another run"):
            take(path)
        holder.kill()
    take(path)
    assert not list(tmp_path.iterdir())


def test_a_streamed_store_has_no_second_writer(tmp_path):
    pytest.importorskip("zarr")
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(100, 5, (48, 48)).astype("f4"))
    image, out = cs.open_image(tmp_path / "a.npy"), tmp_path / "b.zarr"

    def intrude(*_):
        with pytest.raises(OSError, match="another run"):
            cs.denoise_to_zarr(image, out, 5.0, "fast", strength=0.5)
        with pytest.raises(OSError, match="another run"):
            cs.write_image(out, image)

    cs.denoise_to_zarr(image, out, 5.0, "fast", tile=32, progress=intrude)
    assert cs.read_image(out).min() > 80
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.npy", "b.zarr"]
