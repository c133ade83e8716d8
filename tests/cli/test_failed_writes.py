"""Where a write fails, the old file is whole, and the error names the output."""

import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
import torch
import zarr
from helpers import truncate

import csaol_torch as cs
from csaol_torch.core.files import atomic, replace_folder

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*does not carry over")
SUFFIXES = "png jpg bmp webp tif ome.tif npy nii nii.gz mrc fits fits.gz fz zarr"
NOBODY = 65534


@contextlib.contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_whole_or_untouched(out, image):
    """Under limits from the first byte of its largest file to the last."""
    cs.write_image(out, image)
    before = contents(out.parent)
    size = max(len(data) for path, data in before.items() if data and out in (path, *path.parents))
    for limit in (1, size // 10, size // 2, size - 100, size - 10):
        with pytest.raises(OSError) as raised, files_of_at_most(max(1, limit)):
            cs.write_image(out, image)
        assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(out))
        assert contents(out.parent) == before
    with files_of_at_most(size + 1000):
        cs.write_image(out, image)


@pytest.mark.parametrize("suffix", SUFFIXES.split())
@pytest.mark.parametrize("edge", [24, 300])  # within a C library's buffer, and beyond
def test_every_format_is_written_whole_or_not_at_all(tmp_path, suffix, edge):
    np.save(
        source := tmp_path / "a.npy", np.random.default_rng(0).integers(0, 256, (edge, edge), "u1")
    )
    assert_whole_or_untouched(tmp_path / f"b.{suffix}", cs.open_image(source))


def test_so_are_dicom_sidecars_and_stores_of_many_files(tmp_path, stack):
    (folder := tmp_path / "scan").mkdir()
    file = shutil.copy(pydicom.examples.get_path("ct"), folder)
    assert_whole_or_untouched(tmp_path / "b.dcm", cs.open_image(file))
    assert_whole_or_untouched(tmp_path / "series", cs.open_image(folder))
    tifffile.imwrite(tmp_path / "a.tif", stack[0])
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n100\n200\n")
    assert_whole_or_untouched(tmp_path / "b.tif", cs.open_image(tmp_path / "a.tif"))
    zarr.create_array(tmp_path / "a.zarr", data=stack, chunks=(1, 40, 24))
    assert_whole_or_untouched(tmp_path / "b.zarr", cs.open_image(tmp_path / "a.zarr"))


def test_an_encoder_that_ignores_a_short_write_is_found_out(tmp_path):
    def encode():
        with atomic(tmp_path / "a") as temporary, temporary.open("wb", buffering=0) as file:
            file.write(bytes(100))

    with pytest.raises(OSError, match="too large"), files_of_at_most(10):
        encode()
    assert not any(tmp_path.iterdir())


def test_a_folder_that_cannot_be_replaced_is_put_back(tmp_path):
    (old := tmp_path / "a").mkdir()
    with pytest.raises(FileNotFoundError):
        replace_folder(tmp_path / "missing", old)
    assert list(tmp_path.iterdir()) == [old]


QUICK = [
    "denoise 0.png --sigma 9 --out out/a.jpg",
    "noise 0.png --out out/a.json",
]
SLOW = [
    "denoise 0.png --sigma 9 --out out/a.zarr",
    "denoise 0.png --out out/a.png --report out/report",
    "inpaint 0.png --mask 1.png --out out/a.bmp",
    "deblur 0.png --sigma 5 --kernel 2.png --out out/a.tif",
    "noise 0.png --out out/a.png",
    "noise 0.png --out out/a.jpg",
    "noise 0.png --out out/a.pdf",
    "show grey-v1 --out out/a.svg",
    "train 0.png --filters 16 16 --max-steps 3 --out out/a.safetensors",
    "train 0.png --filters 16 16 --max-steps 3 --checkpoint-seconds 0.0001 --out out/a.safetensors",
    "train-denoiser 0.png 1.png --steps 1 --stages 4 --crop 24 --out out/a.safetensors",
    "dictionary 0.png --atoms 40 --patches 500 --steps 2 --out out/a.npy",
]


@pytest.mark.parametrize(
    "command", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)]
)
def test_a_command_that_cannot_finish_a_file_says_which(csaol, folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    # The limit, unlike a full disk, also applies to shared memory.
    monkeypatch.setattr(torch.Tensor, "share_memory_", lambda tensor: tensor)
    cs.write_image("2.png", np.ones((3, 3)))
    csaol(*command.split())
    before = contents(folder)
    size = max(len(data) for path, data in before.items() if data and "out/a." in str(path))
    with files_of_at_most(size * 9 // 10):
        printed = csaol(*command.split(), status=1)
    (line,) = [line for line in printed.err.splitlines() if "csaol: error" in line]
    assert line.startswith("csaol: error: out/") and "File too large" in line
    assert "wrote" not in printed.out
    assert contents(folder).items() >= before.items()


@pytest.fixture
def closed_folder(folder, monkeypatch):
    """The images, in a working folder that any user can reach."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(folder, name, dirs_exist_ok=True)
        monkeypatch.chdir(name)
        yield Path(name)
        os.chmod(name, 0o755)


@contextlib.contextmanager
def without_privileges():
    """Root may write anywhere, whatever the permissions say."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("command", [*QUICK, *SLOW, "export grey-v1 --out out/a.onnx"])
def test_a_folder_that_cannot_be_written_is_found_first(csaol, closed_folder, command):
    """The image is damaged, so any work on it would end in another error."""
    truncate(closed_folder / "0.png", 0.1)
    (closed_folder / "out").symlink_to("nowhere")
    csaol(*command.split(), status=1)  # imports what the other user may be unable to read
    (closed_folder / "out").unlink()
    closed_folder.chmod(0o555)
    with without_privileges():
        printed = csaol(*command.split(), status=1)
    (line,) = printed.err.splitlines()
    assert "out/a." in line and "nothing can be written" in line and "Permission denied" in line


@pytest.mark.slow
def test_the_longest_names_are_written(csaol, folder, tmp_path):
    cs.write_image(source := folder / f"a.{'b' * 248}.tif", cs.read_image(folder / "0.png"))
    csaol("denoise", source, "--out", tmp_path / source.name, "--report", tmp_path / "r")
    assert cs.read_image(tmp_path / source.name).shape == (1, 128, 48)
    assert len(list((tmp_path / "r").iterdir())) == 5
    too_long = tmp_path / "new" / f"{'a' * 252}.png"
    assert "too long" in csaol("denoise", source, "--out", too_long, status=1).err


@pytest.mark.slow
def test_a_second_run_replaces_its_store(csaol, folder, tmp_path):
    results = []
    for sigma in (5, 30):
        csaol("denoise", folder / "0.png", "--out", out := tmp_path / "a.zarr", "--sigma", sigma)
        results.append(cs.read_image(out))
    assert results[1].diff().abs().mean() < 0.9 * results[0].diff().abs().mean()
