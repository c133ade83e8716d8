"""What LSM and OME files state of the microscope, and text in OME-XML."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

import csaol_torch as cs
from csaol_torch.io.formats.tiff import lsm
from csaol_torch.physics import stated_optics

CONFOCAL = "LaserScanningConfocalMicroscopy"


def track(lasers, *detectors, **entries):
    lines = [{"Wavelength": float(laser), "Aquire": 1} for laser in lasers]
    return {"IlluminationChannels": lines, "DetectionChannels": list(detectors), **entries}


def band(start, stop, **entries):
    return {"SpiWavelengthStart": start, "SpiWavelengthStop": stop, **entries}


def optics_of(count, *tracks, objective="Plan-Apochromat 63x/1.4 Oil DIC M27", **entries):
    scan = {"Objective": objective, "Tracks": list(tracks)}
    return lsm.optics({"DimensionChannels": count, "ScanInformation": scan, **entries})


def pairs(optics):
    return [(each["excitation"], each["wavelength"]) for each in optics]


@pytest.mark.parametrize(
    "name, na, immersion",
    [
        ("Plan-Apochromat 63x/1.40 Oil DIC M27", 1.4, "Oil"),
        ("C-Apochromat 40x/1,2 W Korr", 1.2, "Water"),
        ("W Plan-Apochromat 20x/1.0 DIC", 1.0, "Water"),
        ("LD LCI Plan-Apochromat 25x/0.8 Imm Korr", 0.8, "Multi"),
        ("EC Plan-Neofluar 10x/0.30 M27", 0.3, "Air"),
        ("", None, None),
    ],
)
def test_an_objective_is_read_from_its_name(name, na, immersion):
    (stated,) = optics_of(1, objective=name)
    assert (stated["na"], stated["immersion"], stated["mode"]) == (na, immersion, CONFOCAL)


def test_each_band_of_a_spectral_scan_has_the_laser_below_it():
    scan = track([561, 405, 488], band(470.0, 510.0, SpectralScanChannels=4))
    wanted = [(405, 475), (405, 485), (488, 495), (488, 505)]
    assert pairs(optics_of(4, scan)) == wanted
    bands = np.array([[490, 500], [500, 510]]) * 1e-9
    assert pairs(optics_of(2, scan, ChannelWavelength=bands)) == wanted[2:]


def test_tracks_give_their_channels_by_filter_range_or_dye():
    optics = optics_of(
        6,
        track([458], {"FilterName": "LP 475"}, IsBleachTrack=1),
        track([488, 639], band(0.0, 550.0, FilterName="SP 555"), band(644.0, 1000.0)),
        track([543], {"FilterName": "LP 650", "Acquire": 0}, {"FilterName": "BP 560-615"}),
        track([405, 561], {"DyeName": "Alexa Fluor 568"}, {"FilterName": "BP 450/40"}),
        track([488], {"ChannelName": "T PMT"}),
    )
    wanted = [(488, 519), (639, 694), (543, 587.5), (561, 591), (405, 450), (None, 488)]
    assert pairs(optics) == wanted
    assert [stated_optics.arguments(each)["kind"] for each in optics[-2:]] == [
        "confocal",
        "widefield",
    ]


def test_the_names_of_the_channels_outrank_the_order_of_the_tracks():
    tracks = [
        track([laser], band(laser + 10, laser + 50, ChannelName="Ch1")) for laser in (405, 561)
    ]
    names = {"ColorNames": ["Ch1-T2", "Ch1-T1"]}
    assert pairs(optics_of(2, *tracks, ChannelColors=names)) == [(561, 591), (405, 435)]


def test_an_infrared_laser_excites_with_two_photons():
    (stated,) = optics_of(1, track([920], {"FilterName": "BP 500-550"}))
    assert stated_optics.arguments(stated)["wavelength"] == 920


def image_with(folder, **metadata):
    tifffile.imwrite(folder / "a.tif", np.ones((2, 8, 8), "u1"), metadata={"axes": "CYX"})
    info = cs.image_info(folder / "a.tif")
    return cs.Image(replace(info, metadata=info.metadata | metadata | {"shaped": {}}))


def test_the_optics_reach_a_fresh_ome_tiff(tmp_path):
    optics = optics_of(2, track([405, 488], band(420.0, 480.0), band(500.0, 550.0)))
    image = image_with(tmp_path, optics=optics)
    cs.write_image(tmp_path / "b.ome.tif", [image, image])
    found = [each.info.metadata["optics"] for each in cs.open_series(tmp_path / "b.ome.tif")]
    assert found == [optics, optics]


@pytest.mark.parametrize(
    "name, kept",
    [
        ("a\x01b\x00\ufffe\ud800", "ab"),
        *((name, name) for name in ("a\nb\tc\rd\r\n", "&amp; & <a> \"b\" 'c'", "µ 🔬\x85 ")),
    ],
)
def test_text_that_xml_can_hold_is_kept(tmp_path, name, kept):
    cs.write_image(tmp_path / "b.ome.tif", image_with(tmp_path, channel_names=[name, "b"]))
    cs.write_image(tmp_path / "c.ome.tif", cs.open_image(tmp_path / "b.ome.tif"))
    for file in ("b.ome.tif", "c.ome.tif"):
        assert cs.image_info(tmp_path / file).metadata["channel_names"] == [kept, "b"]


def ome_with(path, in_image, before_image=""):
    tifffile.imwrite(path, np.ones((8, 8), "u1"), ome=True)
    xml = tifffile.tiffcomment(path).replace("<Image ", f"{before_image}<Image ")
    tifffile.tiffcomment(path, xml.replace("<Pixels ", f"{in_image}<Pixels "))
    return cs.open_image(path)


def test_a_carriage_return_in_a_description_is_kept(tmp_path):
    description = "<Description>a&#13;\nb</Description>"
    cs.write_image(tmp_path / "b.ome.tif", ome_with(tmp_path / "a.ome.tif", description))
    assert description in tifffile.tiffcomment(tmp_path / "b.ome.tif")


@pytest.mark.parametrize(
    "settings, index",
    [
        ('Medium="Water"', 1.333),
        ('Medium="Other"', 1.515),
        ('Medium="Water" RefractiveIndex="1.4"', 1.4),
    ],
)
def test_the_medium_outranks_the_objectives_immersion(tmp_path, settings, index):
    objective = '<Instrument><Objective ID="O:0" LensNA="0.8" Immersion="Oil"/></Instrument>'
    image = ome_with(tmp_path / "a.ome.tif", f'<ObjectiveSettings ID="O:0" {settings}/>', objective)
    assert stated_optics.arguments(image.info.metadata["optics"][0])["index"] == index
