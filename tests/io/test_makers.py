"""The formats that other libraries read: values, axes and spacing, whole and in pieces."""

import sys
from typing import NamedTuple
from unittest import mock

import h5py
import makers
import numpy as np
import pytest
import tifffile
from helpers import assert_smoother, truncate

import csaol_torch as cs


class Case(NamedTuple):
    write: object
    values: np.ndarray
    axes: str
    spacing: dict
    unit: str | None = "µm"


def noisy(*shape, dtype="uint16", level=60):
    ramp = level * (1 + np.linspace(0, 1, shape[-1]))
    return np.random.default_rng(0).poisson(ramp, shape).astype(dtype)


CASES = {
    "a.czi": Case(
        lambda path, x: makers.write_czi(path, [x]),
        noisy(2, 3, 24, 32), "CZYX", {"Z": 0.5, "Y": 0.2, "X": 0.2},
    ),
    "a.lif": Case(
        lambda path, x: makers.write_lif(path, x[:, :, 0]),
        noisy(2, 40, 1, 32, dtype="uint8"), "CZYX", {"Z": 0.1, "X": 0.1},
    ),
    "a.dm3": Case(makers.write_dm3, noisy(24, 32), "YX", {"Y": 0.5, "X": 0.5}, "nm"),
    "a.hspy": Case(
        lambda path, x: makers.write_hspy(path, x.transpose(1, 2, 0)),
        noisy(6, 24, 32), "CYX", {"Y": 0.9, "X": 0.9}, "nm",
    ),
    "a.ims": Case(makers.write_imaris, noisy(2, 2, 3, 24, 32), "TCZYX", dict.fromkeys("ZYX", 0.25)),
    "a.sdt": Case(
        lambda path, x: makers.write_sdt(path, x.transpose(1, 2, 0)),
        noisy(8, 24, 32), "CYX", {}, None,
    ),
    "a.ptu": Case(
        lambda path, x: makers.write_ptu(path, x.transpose(1, 2, 0)[None, :, :, None]),
        noisy(6, 24, 32), "CYX", {"Y": 0.4, "X": 0.4},
    ),
    "a.avi": Case(
        lambda path, x: makers.write_video(path, x, "rawvideo", "gray"),
        noisy(12, 24, 32, dtype="uint8"), "TYX", {"T": 0.05}, None,
    ),
    "a.mkv": Case(
        lambda path, x: makers.write_video(path, x, "ffv1", "gray16le"),
        noisy(12, 24, 32, level=900), "TYX", {"T": 0.05}, None,
    ),
    "a.nef": Case(makers.write_raw, noisy(48, 64), "YX", {}, None),
}  # fmt: skip


@pytest.fixture(params=CASES)
def made(request, tmp_path):
    case, path = CASES[request.param], tmp_path / request.param.replace("a.", "細胞.")
    case.write(path, case.values)
    return path, case


def assert_described(image, case):
    assert (image.axes, image.shape) == (case.axes, case.values.shape)
    assert case.unit in (None, image.info.unit)
    assert image.spacing == pytest.approx(case.spacing)


def test_a_file_is_read_whole_and_in_pieces(made):
    case, image = made[1], cs.open_image(made[0])
    assert_described(image, case)
    assert np.array_equal(image.read(), case.values) and image.info.dtype == case.values.dtype
    region = tuple(slice(size // 2, size - (size > 4)) for size in image.shape)
    assert np.array_equal(image.stored()[region], case.values[region])
    assert np.array_equal(image.lazy()[region].compute(), case.values[region])


def test_the_result_has_the_axes_and_the_spacing(made, tmp_path, csaol):
    path, case = made
    (tmp_path / "out").mkdir()
    csaol("denoise", path, "--out", tmp_path / "out", "--quiet")
    (out,) = (tmp_path / "out").iterdir()
    endings = {".hspy": ".hspy", ".ims": ".ims", ".nef": ".tif"}
    assert out.name == path.stem + endings.get(path.suffix, ".ome.tif")
    assert_described(result := cs.open_image(out), case)
    assert_smoother(result.read(), case.values)
    assert abs(result.read().mean() / case.values.mean() - 1) < 0.01
    source = cs.open_image(path).info
    assert result.info.mosaic == source.mosaic == {".nef": "GRBG"}.get(path.suffix)
    assert result.info.metadata.get("channel_names") == source.metadata.get("channel_names")


def test_a_cut_file_gets_one_line(made, refused):
    refused(truncate(made[0]), "truncated", "out.ome.tif")


@pytest.mark.parametrize("name", [*CASES, "a.nd2", "a.dm4", "a.mp4", "a.h5"])
def test_a_foreign_file_gets_one_line(name, tmp_path, refused):
    (tmp_path / name).write_text("not an image\n" * 200)
    refused(tmp_path / name, f"no {name[2:].upper()} file", "out.ome.tif")


def test_a_missing_extra_is_named(tmp_path, refused):
    (tmp_path / "a.nd2").touch()
    with mock.patch.dict(sys.modules, nd2=None):
        refused(tmp_path / "a.nd2", 'pip install "csaol_torch[nd2]"', "out.ome.tif")


def test_a_format_that_is_only_read_names_the_one_to_write(tmp_path):
    with pytest.raises(ValueError, match="only read; write a.ome.tif"):
        cs.write_image(tmp_path / "a.czi", noisy(9, 9))


def test_the_scenes_of_a_czi_are_series_and_one_streams(tmp_path, csaol):
    scenes = noisy(2, 1, 24, 32), noisy(2, 1, 20, 40)
    makers.write_czi(tmp_path / "two.czi", scenes)
    for image, scene in zip(cs.open_series(tmp_path / "two.czi"), scenes, strict=True):
        assert np.array_equal(image.read(), scene[:, 0])
        assert image.info.metadata["channel_names"] == ["DAPI", "緑"]
    makers.write_czi(one := tmp_path / "one.czi", scenes[:1])
    csaol("denoise", one, "--out", tmp_path / "one.zarr", "--quiet")
    assert cs.open_image(tmp_path / "one.zarr").spacing == pytest.approx({"Y": 0.2, "X": 0.2})


def test_a_compressed_video_gives_the_same_frames_from_any_start(tmp_path):
    frames = np.stack([np.roll(noisy(32, 48, 3, dtype="uint8"), n, 1) for n in range(30)])
    makers.write_video(path := tmp_path / "a.mp4", frames, "mpeg4", "yuv420p", bf="2", g="8")
    image = cs.open_image(path)
    assert (image.axes, image.shape) == ("TYXS", frames.shape)
    whole = image.read().numpy()
    for start in range(30):
        assert np.array_equal(image.stored()[start : start + 3,], whole[start : start + 3])


def test_only_the_images_of_an_hdf5_file_change(tmp_path, csaol):
    values = noisy(40, 48)
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file["frame"] = values
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource(tmp_path / "frames.h5", "frame", values.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/data"] = file.create_virtual_dataset("detector/data", layout)
        file["detector/data"].attrs["note"] = "é"
        file["pixel_mask"], file["labels"], file["table"] = values, values, noisy(90, 3)
    before = (tmp_path / "frames.h5").read_bytes()
    csaol("denoise", tmp_path / "a.h5", "--out", tmp_path / "b.h5", "--quiet")
    assert (tmp_path / "frames.h5").read_bytes() == before
    with h5py.File(tmp_path / "b.h5") as file:
        assert_smoother(file["entry/data"], values)
        assert (
            file["entry/data"] == file["detector/data"] and file["entry/data"].attrs["note"] == "é"
        )
        assert all(np.array_equal(file[name], values) for name in ("pixel_mask", "labels"))
        assert np.array_equal(file["table"], noisy(90, 3))


def test_a_lone_dataset_is_the_image_whatever_its_name(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["time_series/psf"] = noisy(20, 24)
    assert cs.open_image(tmp_path / "a.h5").shape == (20, 24)


def test_another_format_keeps_its_axes_in_hdf5(tmp_path):
    steps = {"PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3, "TimeIncrement": 2.0}
    metadata = {"axes": "TCYX", "Channel": {"Name": ["é", "b"]}, **steps}
    tifffile.imwrite(tmp_path / "a.ome.tif", values := noisy(5, 2, 8, 9), metadata=metadata)
    with pytest.warns(UserWarning, match="OME metadata"):
        cs.write_image(tmp_path / "a.h5", cs.open_image(tmp_path / "a.ome.tif"))
    image = cs.open_image(tmp_path / "a.h5")
    assert_described(image, Case(None, values, "TCYX", {"T": 2, "Y": 0.3, "X": 0.3}))
    assert np.array_equal(image.read(), values) and image.info.metadata["channel_names"][0] == "é"


def test_the_lower_levels_of_an_imaris_file_follow(tmp_path):
    makers.write_imaris(tmp_path / "a.ims", noisy(1, 1, 3, 8, 10))
    image = cs.open_image(tmp_path / "a.ims")
    cs.write_image(tmp_path / "b.ims", image.with_values(values := image.read() * 4))
    with h5py.File(tmp_path / "b.ims") as file:
        half = file["DataSet/ResolutionLevel 1/TimePoint 0/Channel 0/Data"][:3, :4, :5]
    assert np.array_equal(half, values.view(3, 4, 2, 5, 2).mean((2, 4)))


def test_a_few_spectra_are_denoised_along_their_channels():
    clean = np.broadcast_to(np.linspace(300, 100, 512)[:, None, None], (512, 2, 2))
    counts = np.random.default_rng(0).poisson(clean)
    with pytest.warns(cs.NoiseWarning):
        found = cs.denoise(counts, axes="CYX").numpy()
    assert (found - clean).std() < 0.6 * (counts - clean).std()


def test_an_nd2_is_read_frame_by_frame(tmp_path, monkeypatch):
    """No library writes the format, so this stands in for the one that reads it."""
    values, channel = noisy(3, 2, 2, 9, 11), mock.MagicMock()
    channel.channel.configure_mock(name="GFP", emissionLambdaNm=525.0, excitationLambdaNm=None)
    channel.microscope.configure_mock(objectiveNumericalAperture=1.2, immersionRefractiveIndex=-1)
    channel.microscope.modalityFlags, channel.volume.axesCalibrated = ["TIRF"], [True] * 3
    file = mock.MagicMock(shape=values.shape, dtype=values.dtype, is_legacy=False)
    file.sizes, file.metadata.channels = (
        dict(zip("TPCYX", values.shape, strict=True)),
        [channel] * 2,
    )
    file.experiment = [mock.Mock(type="TimeLoop", **{"parameters.periodMs": 250})]
    file.voxel_size.return_value, file.__enter__.return_value = (0.1, 0.2, 1), file
    file.read_frame = values.reshape(6, 2, 9, 11).__getitem__
    monkeypatch.setitem(sys.modules, "nd2", mock.Mock(ND2File=lambda _: file))
    (tmp_path / "a.nd2").touch()
    image = cs.open_image(tmp_path / "a.nd2")
    assert_described(image, Case(None, values, "TPCYX", {"T": 0.25, "Y": 0.2, "X": 0.1}))
    assert np.array_equal(image.stored()[1:, 1:, :1, 2:], values[1:, 1:, :1, 2:])
    with pytest.warns(UserWarning, match="other settings"):
        cs.write_image(tmp_path / "a.ome.tif", image)
    second = cs.open_image(tmp_path / "a.ome.tif", series=1)
    assert np.array_equal(second.read(), values[:, 1])
    stated = {"na": 1.2, "index": None, "wavelength": 525, "mode": "TIRF"}
    assert second.info.metadata["optics"][1].items() >= stated.items()
