"""A folder of numbered files as one image."""

import numpy as np
import pytest
import tifffile
from helpers import assert_smoother

import csaol_torch as cs


def write(folder, names, planes, **options):
    folder.mkdir(exist_ok=True)
    for name, plane in zip(names, planes, strict=False):
        tifffile.imwrite(folder / name, plane, **options)
    return folder


@pytest.fixture
def frames(tmp_path, stack):
    metadata = {"axes": "YX", "PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3}
    names = [f"cell2_t{number}.ome.tif" for number in range(6, 14)]
    return write(tmp_path / "frames", names, stack, metadata=metadata)


@pytest.mark.parametrize("axis, name", [("T", "a.ome.tif"), ("Z", "a.zarr"), ("C", "a.h5")])
def test_the_files_are_one_image_in_natural_order(frames, stack, tmp_path, csaol, axis, name):
    assert np.array_equal(cs.open_image(frames, stack=axis).read(), stack)
    csaol("denoise", frames, "--stack", axis, "--out", tmp_path / name, "--quiet")
    result = cs.open_image(tmp_path / name)
    assert result.axes == f"{axis}YX" and result.spacing["X"] == pytest.approx(0.3)
    assert_smoother(result.read(), stack)


def test_a_result_may_lie_among_the_files_but_replaces_none(frames, csaol):
    for _ in range(2):
        csaol("denoise", frames, "--stack", "T", "--out", frames / "all.tif", "--sigma", 80)
    assert cs.open_image(frames / "all.tif").shape == (8, 40, 48)
    printed = csaol(
        "denoise", frames, "--stack", "T", "--out", frames / "cell2_t6.ome.tif", status=1
    )
    assert "among the originals" in printed.err


def test_channels_may_have_any_names_and_volumes_stack_in_time(tmp_path, stack):
    image = cs.open_image(write(tmp_path / "c", ["GFP.tif", "DAPI.tif"], stack), stack="C")
    assert image.info.metadata["channel_names"] == ["DAPI", "GFP"]
    assert np.array_equal(image.read(), stack[1::-1])
    volumes = write(tmp_path / "t", ["0.tif", "5.tif", "10.tif"], [stack] * 3)
    assert cs.open_image(volumes, stack="T").axes == "TZYX"
    with pytest.raises(ValueError, match="a Z of its own"):
        cs.open_image(volumes, stack="Z")


@pytest.mark.parametrize(
    "names, width, cause",
    [
        (["t1.tif", "t2.tif", "t4.tif"], 48, "missing between t2.tif and t4.tif"),
        (
            ["t1.tif", "t2.tif", "t3.tif"],
            40,
            "t3.tif has the shape (40, 40), but t1.tif has (40, 48)",
        ),
        (["t1.tif", "t2.tif", "mean.tif"], 48, "not of one numbered series"),
        (["t1_c0.tif", "t1_c1.tif", "t2_c0.tif"], 48, "same place along T"),
    ],
)
def test_gaps_and_strangers_are_named(tmp_path, stack, csaol, names, width, cause):
    folder = write(tmp_path / "in", names, [*stack[:2], stack[2, :, :width]])
    printed = csaol("denoise", folder, "--stack", "T", "--out", tmp_path / "a.tif", status=1)
    assert cause in printed.err and len(printed.err.splitlines()) == 1
    assert not (tmp_path / "a.tif").exists()
