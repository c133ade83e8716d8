"""Small files in the makers' formats: written by their libraries, or else byte by byte."""

import struct

import av
import h5py
import numpy as np
import ptufile
import sdtfile
import tifffile
from pylibCZIrw import czi


def write_czi(path, scenes):
    """Each scene is (C, Z, Y, X), in two tiles side by side."""
    with czi.create_czi(str(path), compression_options="zstd1:") as file:
        for number, scene in enumerate(scenes):
            for channel, depth in np.ndindex(scene.shape[:2]):
                for left, tile in enumerate(np.split(scene[channel, depth], 2, 1)):
                    place = 500 * number + left * tile.shape[1], -7
                    file.write(tile.copy(), place, {"C": channel, "Z": depth}, scene=number)
        names = {0: "DAPI", 1: "緑"}
        file.write_metadata(channel_names=names, scale_x=2e-7, scale_y=2e-7, scale_z=5e-7)


def write_ptu(path, counts):
    """(T, Y, X, detectors, bins)."""
    ptufile.imwrite(path, counts.copy(), 12.5e-9, 0.25e-9, has_frames=True, pixel_resolution=0.4)


def write_video(path, frames, codec, pixels, **options):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 20, options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        given = "rgb24" if frames.ndim == 4 else pixels
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, given)))
        file.mux(stream.encode())


def write_raw(path, values):
    """LibRaw goes by the contents, and a DNG is the one raw file that is easily made."""
    tags = [(50706, "B", 4, b"\1\4\0\0"), (33421, "H", 2, (2, 2)), (33422, "B", 4, b"\1\0\2\1")]
    tifffile.imwrite(path, values, photometric="cfa", extratags=[*tags, (271, "s", 0, "Maker")])


def write_imaris(path, values):
    """(T, C, Z, Y, X), with a second level of half the width and height."""

    def describe(node, **texts):
        node.attrs.update({key: np.array(list(str(text)), "S1") for key, text in texts.items()})

    with h5py.File(path, "w") as file:
        for level, time, channel in np.ndindex(2, *values.shape[:2]):
            volume = values[time, channel, :, :: 1 + level, :: 1 + level]
            group = file.create_group(
                f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}"
            )
            group.create_dataset("Data", data=np.pad(volume, (0, 3)), compression="gzip")
            describe(
                group, **{f"ImageSize{a}": n for a, n in zip("ZYX", volume.shape, strict=True)}
            )
        ends = {f"ExtMax{n}": 10 + 0.25 * size for n, size in enumerate(values.shape[:1:-1])}
        describe(
            file.create_group("DataSetInfo/Image"),
            ExtMin0=10,
            ExtMin1=10,
            ExtMin2=10,
            Unit="um",
            **ends,
        )
        describe(
            file.create_group("DataSetInfo/Channel 0"), Name="actin", LSMEmissionWavelength=520
        )


def write_hspy(path, values):
    """A spectrum image (Y, X, energy)."""
    axes = ("y", "nm", 0.9, True), ("x", "nm", 0.9, True), ("Energy loss", "eV", 8.0, False)
    with h5py.File(path, "w") as file:
        file.attrs["file_format"] = "HyperSpy"
        file["Experiments/EELS/data"] = values
        for number, own in enumerate(axes):
            entries = dict(zip(("name", "units", "scale", "navigate"), own, strict=True))
            file.create_group(f"Experiments/EELS/axis-{number}").attrs.update(entries, offset=700.0)


def write_lif(path, values):
    """An XZ scan (C, Z, X) of bytes, with steps of 0.1 µm."""
    channels, depth, width = values.shape
    lengths = (1, width, 1), (3, depth, width)
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="all"><Children><Element Name="xz">'
        "<Data><Image><ImageDescription><Channels>"
        + "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="8" Min="0" Max="255" '
            f'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" '
            f'BytesInc="{n * depth * width}" BitInc="0"/>'
            for n in range(channels)
        )
        + "</Channels><Dimensions>"
        + "".join(
            f'<DimensionDescription DimID="{code}" NumberOfElements="{size}" Origin="0" '
            f'Length="{(size - 1) * 1e-7}" Unit="m" BytesInc="{stride}" BitInc="0"/>'
            for code, size, stride in lengths
        )
        + "</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{values.size}" MemoryBlockID="M"/></Element></Children></Element>'
        "</LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 42, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 42, values.size, 42, 1) + "M".encode("utf-16-le")
    path.write_bytes(head + block + values.tobytes())


def write_sdt(path, counts):
    """(Y, X, bins) of 16 bits."""
    fields = sdtfile.sdtfile
    head, measure, block = (
        np.zeros(1, layout).view(np.recarray)
        for layout in (fields.FILE_HEADER, fields.MEASURE_INFO, fields.BLOCK_HEADER)
    )
    info = b"*IDENTIFICATION\r\n  ID        : \4SPC DLL Data File\4\r\n*END\r\n"
    places = np.cumsum([head.nbytes, len(info), measure.nbytes, block.nbytes])
    head.revision, head.header_valid, head.info_length = 15, 0x5555, len(info)
    head.info_offs, head.meas_desc_block_offs, head.data_block_offs, block.data_offs = places
    head.no_of_data_blocks = head.no_of_meas_desc_blocks = measure.tac_g = 1
    head.meas_desc_block_length, block.block_length = measure.nbytes, counts.nbytes
    (measure.scan_y, measure.scan_x, measure.adc_re), measure.tac_r = counts.shape, 8e-9
    path.write_bytes(
        b"".join([head.tobytes(), info, measure.tobytes(), block.tobytes(), counts.tobytes()])
    )


def write_dm3(path, values):
    """A picture of 16 bits, with steps of 0.5 nm."""

    def tags(entries):
        named = entries.items() if isinstance(entries, dict) else (("", each) for each in entries)
        parts = [struct.pack(">BBI", 0, 0, len(entries))]
        for name, value in named:
            is_group = isinstance(value, dict | list)
            parts += [struct.pack(">BH", 21 - is_group, len(name)), name.encode()]
            parts.append(tags(value) if is_group else b"%%%%" + data(value))
        return b"".join(parts)

    def data(value):
        if isinstance(value, str):
            value = np.frombuffer(value.encode("utf-16-le"), "<u2")
        if isinstance(value, np.ndarray):
            return struct.pack(">4I", 3, 20, 4, value.size) + value.tobytes()
        code, letter = (6, "<f") if isinstance(value, float) else (5, "<I")
        return struct.pack(">2I", 1, code) + struct.pack(letter, value)

    steps = {"Dimension": 2 * [{"Origin": 0.0, "Scale": 0.5, "Units": "nm"}]}
    pixels = {
        "Calibrations": steps,
        "Data": values,
        "DataType": 10,
        "Dimensions": [*values.shape[::-1]],
    }
    body = tags({"ImageList": [{"ImageData": pixels, "ImageTags": {}, "Name": "HAADF"}]})
    path.write_bytes(struct.pack(">3I", 3, len(body), 1) + body + bytes(8))
