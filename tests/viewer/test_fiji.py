"""The macro for Fiji, in Debian's ImageJ (libij-java)."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import ROOT

import csaol_torch as cs

IMAGEJ = Path("/usr/share/java/ij.jar")

pytestmark = pytest.mark.skipif(
    not (IMAGEJ.exists() and shutil.which("java")), reason="needs ImageJ and Java"
)


@pytest.mark.filterwarnings("ignore::csaol_torch.NoiseWarning")
def test_the_macro_gives_the_librarys_result_and_warnings(picture, tmp_path):
    stripes = np.random.default_rng(0).integers(0, 300, (2, len(picture), 1), np.uint16)
    stack = np.stack([picture, picture[::-1]]) + stripes
    source, result, script = tmp_path / "a.tif", tmp_path / "b.tif", tmp_path / "script.ijm"
    metadata = {"axes": "CYX", "unit": "um"}
    tifffile.imwrite(source, stack, imagej=True, resolution=(4, 4), metadata=metadata)
    macro = (ROOT / "examples" / "denoise.ijm").read_text()
    script.write_text(f'open("{source}");\n{macro}\nsaveAs("Tiff", "{result}");')
    folders = f"-Duser.home={tmp_path}", f"-Djava.io.tmpdir={tmp_path}"
    command = ["java", *folders, "-jar", IMAGEJ, "-batch", script]
    log = subprocess.check_output(command, text=True, timeout=240)
    assert "warning" in log and "--stripes" in log
    found = cs.open_image(result)
    assert (found.axes, found.info.micrometres) == ("CYX", {"Y": 0.25, "X": 0.25})
    np.testing.assert_allclose(found.read(), cs.denoise(stack, axes="CYX"), atol=0.01)
    assert not list(tmp_path.glob("csaol-*"))
