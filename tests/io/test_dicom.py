import imagecodecs
import numpy as np
import pydicom
import pytest
from helpers import assert_smoother, truncate
from pydicom.uid import CTImageStorage, EnhancedMRImageStorage, ParametricMapStorage, generate_uid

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
    (folder / "a.oib").write_text("x")
    assert (
        "skipped 1 file of no known image format: a.oib"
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


def item(**attributes):
    cards = pydicom.Dataset()
    cards.update(attributes)
    return [cards]


def write_enhanced(path, frames, places, times, parts=None):
    cards = item(SOPClassUID=EnhancedMRImageStorage, SeriesInstanceUID=generate_uid())[0]
    cards.ImageType = kind = ["ORIGINAL", "PRIMARY", "T1", "NONE"]
    cards.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    )
    cards.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, 2 * int(place)]),
            FrameContentSequence=item(TemporalPositionIndex=int(time) + 1),
            MRImageFrameTypeSequence=item(FrameType=kind, ComplexImageComponent=part),
        )[0]
        for place, time, part in zip(places, times, parts or ["MAGNITUDE"] * 8, strict=True)
    ]
    cards.set_pixel_data(frames, "MONOCHROME2", 12)
    cards.save_as(path, enforce_file_format=True)
    return path


def changed(file, **attributes):
    (cards := pydicom.dcmread(file)).update(attributes)
    cards.save_as(file)


def test_an_enhanced_file_is_sorted_and_written_in_its_own_order(tmp_path, stack):
    order = np.array([5, 0, 3, 6, 1, 7, 2, 4])
    image = cs.open_image(write_enhanced(tmp_path / "a.dcm", stack[order], order % 4, order // 4))
    assert (image.axes, image.spacing["Z"]) == ("TZYX", 2)
    assert np.array_equal(image.read(), stack.reshape(2, 4, 40, 48))
    cs.write_image(tmp_path / "b.dcm", image.with_values(image.read() + 1))
    assert np.array_equal(
        (new := pydicom.dcmread(tmp_path / "b.dcm")).pixel_array, stack[order] + 1
    )
    kinds = [g.MRImageFrameTypeSequence[0].FrameType for g in new.PerFrameFunctionalGroupsSequence]
    assert all(kind == ["DERIVED", "PRIMARY", "T1", "NONE"] for kind in [new.ImageType, *kinds])


def test_magnitude_and_phase_are_series_of_their_own(tmp_path, stack, refused):
    parts, places = ["MAGNITUDE", "PHASE"] * 4, np.arange(8) // 2
    path = write_enhanced(tmp_path / "a.dcm", stack, places, 0 * places, parts)
    for n, file in enumerate(write_series(folder := tmp_path / "scan", stack)):
        kind = ["ORIGINAL", "PRIMARY", parts[n][0], "ND"]
        changed(file, ImageType=kind, ImagePositionPatient=[0, 0, n // 2])
    assert [image.axes for image in cs.open_series(folder)] == ["ZYX"] * 2
    refused(folder, "needs a folder", "scan.dcm")
    magnitude, phase = cs.open_series(path)
    assert np.array_equal(magnitude.read(), stack[::2]) and np.array_equal(
        phase.read(), stack[1::2]
    )
    cs.write_image(out := tmp_path / "b.dcm", [magnitude.with_values(magnitude.read() + 1), phase])
    assert (pydicom.dcmread(out).pixel_array - stack).mean((1, 2)).tolist() == [1, 0] * 4


def test_a_range_of_padding_is_left_alone_and_gains_no_pixel(tmp_path, stack, denoised):
    stack[0, :10] = np.arange(48) % 8
    (file,) = write_series(tmp_path / "scan", stack[:1])
    cards = pydicom.dcmread(file)
    cards.add_new("PixelPaddingValue", "US", 0)
    cards.add_new("PixelPaddingRangeLimit", "US", 7)
    cards.save_as(file)
    assert np.array_equal((image := cs.open_image(file)).valid(), stack[0] > 7)
    result = pydicom.dcmread(denoised(file)).pixel_array
    assert np.array_equal(result[:10], stack[0, :10])
    assert_smoother(result[10:], stack[0, 10:])
    cs.write_image(out := tmp_path / "b.dcm", image.with_values(np.full((40, 48), -1021.0)))
    assert np.array_equal(pydicom.dcmread(out).pixel_array, np.where(stack[0] > 7, 8, 3))


def test_values_beyond_the_stored_bits_are_counted(tmp_path, stack):
    image = cs.open_image(write_series(tmp_path / "scan", stack[:3])[0].parent)
    values = image.read().clone()
    values[::2, 0, :4] = 5000
    with pytest.warns(UserWarning, match=r"8 values were clipped to 0\.\.4095 in .*out"):
        cs.write_image(tmp_path / "out", image.with_values(values))
    assert cs.read_image(tmp_path / "out").max() == 4095 - 1024


@pytest.mark.parametrize("name, dtype", [("FloatPixelData", "f4"), ("DoubleFloatPixelData", "f8")])
def test_floating_pixels_are_read_and_written(tmp_path, stack, name, dtype):
    values = (stack[0] / 7).astype(dtype)
    cards = item(
        SOPClassUID=ParametricMapStorage, SOPInstanceUID=generate_uid(), Rows=40, Columns=48
    )[0]
    cards.update(
        {"SamplesPerPixel": 1, "BitsAllocated": 8 * values.itemsize, name: values.tobytes()}
    )
    cards.PhotometricInterpretation = "MONOCHROME2"
    cards.save_as(path := tmp_path / "a.dcm", implicit_vr=True, enforce_file_format=True)
    assert np.array_equal((image := cs.open_image(path)).read(), values)
    cs.write_image(out := tmp_path / "b.dcm", image.with_values(values / 2))
    assert np.array_equal(pydicom.dcmread(out).pixel_array, values / 2)


ENCODINGS = """MR_small_bigendian MR_small_implicit MR_small_RLE rtdose rtdose_expb liver_1frame
image_dfl SC_rgb_small_odd_big_endian SC_ybr_full_422_uncompressed SC_rgb_rle_32bit_2frame"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ENCODINGS.split())
def test_every_encoding_that_is_read_is_written(tmp_path, name):
    path = pydicom.data.get_testdata_file(f"{name}.dcm", download=False)
    cs.write_image(out := tmp_path / "a.dcm", cs.open_image(path))
    assert np.array_equal(pydicom.dcmread(out).pixel_array, pydicom.dcmread(path).pixel_array)


@pytest.mark.parametrize(
    "syntax, lossless", [("JPEGExtended12Bit", False), ("JPEGLosslessSV1", True)]
)
def test_jpeg_of_twelve_bits_is_read(tmp_path, stack, syntax, lossless):
    (file,) = write_series(tmp_path / "scan", stack[:1])
    cards = pydicom.dcmread(file)
    coded = imagecodecs.jpeg8_encode(stack[0], 100, lossless=lossless, bitspersample=12)
    cards.PixelData = pydicom.encaps.encapsulate([coded])
    cards.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    cards["PixelData"].is_undefined_length = True
    cards.save_as(file)
    assert np.abs(cs.read_image(file)[0].numpy() + 1024 - stack[0]).max() <= 2 * (not lossless)
