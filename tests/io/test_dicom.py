import numpy as np
import pydicom
import pytest
from helpers import assert_smoother, truncate
from pydicom.uid import CTImageStorage, generate_uid

import csaol_torch as cs


def write_series(folder, slices, name="{}.dcm"):
    """Neither the names nor the instance numbers follow the positions."""
    folder.mkdir(exist_ok=True)
    uid, files = generate_uid(), []
    for place, number in enumerate(np.random.default_rng(0).permutation(len(slices))):
        cards = pydicom.Dataset()
        cards.update({"SOPClassUID": CTImageStorage, "SeriesInstanceUID": uid, "PatientID": "7"})
        cards.ImagePositionPatient, cards.InstanceNumber = [0, 0, 1.5 * place], int(number)
        cards.ImageOrientationPatient, cards.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.8, 0.8]
        cards.RescaleSlope, cards.RescaleIntercept = 1 + place % 2, -1024
        cards.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
        cards.set_pixel_data(slices[place] // (1 + place % 2), "MONOCHROME2", 12)
        files.append(folder / name.format(number))
        cards.save_as(files[-1], enforce_file_format=True)
    return files


def hounsfield(files):
    return np.stack(
        [pydicom.pixels.apply_rescale(c.pixel_array, c) for c in map(pydicom.dcmread, files)]
    )


def test_a_series_is_sorted_rescaled_and_written_as_a_derived_one(tmp_path, stack, denoised):
    files = write_series(folder := tmp_path / "scan", stack)
    image = cs.open_image(folder)
    assert (image.axes, image.spacing) == ("ZYX", {"Z": 1.5, "Y": 0.8, "X": 0.8})
    assert np.array_equal(image.read(), hounsfield(files))
    written = [denoised(folder) / file.name for file in files[:1]]
    written += [written[0].with_name(file.name) for file in files[1:]]
    assert np.abs(hounsfield(written) - cs.denoise(image).read().numpy()).max() <= 1
    old, new = ([pydicom.dcmread(file) for file in each] for each in (files, written))
    assert len({cards.SeriesInstanceUID for cards in old + new}) == 2
    assert len({cards.SOPInstanceUID for cards in old + new}) == 16
    assert new[3].ImageType == ["DERIVED", "SECONDARY", "AXIAL"] and new[3].PatientID == "7"
    assert new[3].ImagePositionPatient == old[3].ImagePositionPatient
    assert_smoother(cs.read_image(denoised(folder, "a.nii", warning="DICOM"))[0], image.read())
    assert_smoother(hounsfield([denoised(files[0])]), hounsfield(files[:1]))


def test_a_mixed_folder_is_done_whole_and_says_what_it_skipped(tmp_path, stack, csaol):
    first = write_series(folder := tmp_path / "scan", stack[:4])
    second = write_series(folder, stack[4:, :32], "IM{}")
    cs.write_image(folder / "a.png", stack[0])
    (folder / "a.czi").write_text("x")
    assert (
        "skipped 1 file of no known image format: a.czi"
        in csaol("denoise", folder, "--out", tmp_path / "out").err
    )
    assert len(list((tmp_path / "out").iterdir())) == 9
    for files in (first, second):
        assert_smoother(
            hounsfield(tmp_path / "out" / file.name for file in files), hounsfield(files)
        )
    assert "originals" in csaol("denoise", folder, "--out", folder, status=1).err


@pytest.mark.parametrize("share", [0.01, 0.08, 0.8])
def test_a_truncated_slice_is_named(tmp_path, stack, refused, share):
    files = write_series(folder := tmp_path / "scan", stack)
    refused(folder, truncate(files[2], share).name)


def test_a_missing_slice_is_noticed(tmp_path, stack):
    write_series(tmp_path, stack)[3].unlink()
    with pytest.warns(UserWarning, match="1.5 to 3 mm apart"):
        cs.open_image(tmp_path)
