"""No command loses a file that is not an earlier result of its own kind."""

import shutil

import pytest


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_input_is_overwritten_only_when_asked(csaol, folder):
    before = (path := folder / "0.png").read_bytes()
    for arguments in ((path, "--out", path), (folder, "--out", folder), (path, "--out", folder)):
        assert "--overwrite" in csaol("denoise", *arguments, status=1).err
    assert path.read_bytes() == before
    csaol("denoise", path, "--out", path, "--sigma", 20, "--overwrite")
    assert path.read_bytes() != before


def test_originals_in_a_subfolder_are_kept_but_results_there_are_replaced(csaol, folder):
    for sigma in (5, 9):
        csaol("denoise", folder, "--out", folder / "results", "--sigma", sigma)
    shutil.rmtree(folder / "results")
    (folder / "sub").mkdir()
    shutil.copy(folder / "1.png", folder / "sub" / "0.png")
    before = contents(folder)
    assert "--overwrite" in csaol("denoise", folder, "--out", folder / "sub", status=1).err
    assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "train 1.png --out 0.png",
        "train-denoiser 1.png --out 0.png",
        "show grey-v1 --out 0.png",
        "noise 1.png --out 0.png",
        "dictionary 1.png --atoms 9 --out 0.npy",
        "inpaint 1.png --mask 0.png --out 0.png --overwrite",
    ],
)
def test_a_picture_is_not_replaced_by_something_else(csaol, folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    before = contents(folder)
    assert "would be lost" in csaol(*command.split(), status=1).err
    assert contents(folder) == before
