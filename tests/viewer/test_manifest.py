import shutil
import subprocess
import sys
import zipfile

import npe2
import pytest
from helpers import ROOT

MANIFEST = npe2.PluginManifest.from_file(ROOT / "csaol_torch" / "viewer" / "napari.yaml")


def test_every_command_can_be_imported():
    MANIFEST.validate_imports()


@pytest.mark.parametrize("key", [sample.key for sample in MANIFEST.contributions.sample_data])
def test_a_sample_opens_and_is_chosen(user, viewer, key):
    panel = user.opens("Denoise")
    viewer.open_sample("csaol_torch", key)
    assert panel.input.layer.currentText() == key and "guess" not in panel.input.meaning.text()
    assert panel.input.spacing.text() == "0.15 0.15"


def test_the_package_loads_neither_napari_nor_qt():
    code = """if True:
        import sys, csaol_torch, csaol_torch.cli
        for name in csaol_torch.__all__:
            getattr(csaol_torch, name)
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torch" in loaded and not loaded & {"napari", "npe2", "qtpy", "PyQt6", "PySide6"}


def test_the_wheel_carries_the_manifest(tmp_path):
    """It is built from a copy, where no earlier build has left its list of files."""
    shutil.copytree(ROOT / "csaol_torch", tmp_path / "csaol_torch")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    code = "from setuptools import build_meta; build_meta.build_wheel('.')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        (points,) = (name for name in wheel.namelist() if name.endswith("entry_points.txt"))
        assert b"csaol_torch.viewer:napari.yaml" in wheel.read(points)
        assert "csaol_torch/viewer/napari.yaml" in wheel.namelist()
