"""Minimal writers of the formats that no test dependency writes."""

import struct

import numpy as np

_CZI_MASK_GUID = bytes.fromhex("67eae3cbfc5b2b49a16aece378031448")


def write_czi(path, subblocks, file_part=0, channel_names=()):
    """Each subblock is a dict: `pixels` (uint8, YX or YXS), dimension starts, `size`, `mask`, `pyramid`, `part`."""

    def create_segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    body, entries, header_size = b"", [], 32 + 512
    for block in subblocks:
        pixels = block["pixels"]
        stored = dict(zip("YX", pixels.shape, strict=False))
        sizes = dict(zip("YX", block.get("size", pixels.shape), strict=False))
        dimensions = b"".join(
            struct.pack("<4siifi", axis.encode(), block.get(axis, 0), sizes.get(axis, 1), 0, stored.get(axis, 1))
            for axis in "XYCZTSM"
        )
        fields = 3 * (pixels.ndim == 3), header_size + len(body), block.get("part", 0), 0, block.get("pyramid", 0)
        entries.append(struct.pack("<2siqiiB5xi", b"DV", *fields, 7) + dimensions)
        data, attachment = (pixels[..., ::-1] if pixels.ndim == 3 else pixels).tobytes(), b""
        if "mask" in block:
            bits = np.packbits(block["mask"], axis=1)
            content = struct.pack("<4I", *block["mask"].shape[::-1], 0, bits.shape[1]) + bits.tobytes()
            attachment = _CZI_MASK_GUID + struct.pack("<i", len(content)) + content
        prefix = struct.pack("<iiq", 0, len(attachment), len(data)) + entries[-1].ljust(240, b"\0")
        body += create_segment(b"ZISRAWSUBBLOCK", prefix + data + attachment)
    directory = create_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    channels = "".join(f'<Channel Name="{name}"/>' for name in channel_names)
    xml = (
        f"<ImageDocument><Metadata><Information><Image><Dimensions><Channels>{channels}</Channels></Dimensions>"
        '</Image></Information><Scaling><Items><Distance Id="X"><Value>5e-7</Value></Distance></Items></Scaling>'
        "</Metadata></ImageDocument>"
    ).encode()
    offsets = header_size + len(body), header_size + len(body) + len(directory)
    header = struct.pack("<4i16s16siqqiq", 1, 0, 0, 0, bytes(16), bytes([file_part]) * 16, file_part, *offsets, 0, 0)
    metadata = create_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    path.write_bytes(create_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + body + directory + metadata)


def write_lif(path, data, channels, dimensions, attachment=""):
    """`channels` are (tag, byte offset) of 8-bit channels, and `dimensions` are (id, length, byte stride)."""
    channel_xml = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="8" NameOfMeasuredQuantity="" Min="0" '
        f'Max="255" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{offset}" BitInc="0"/>'
        for tag, offset in channels
    )
    dimension_xml = "".join(
        f'<DimensionDescription DimID="{identifier}" NumberOfElements="{length}" Origin="0" '
        f'Length="{(length - 1) * 5e-7}" Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for identifier, length, stride in dimensions
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="image"><Data><Image>'
        f"<ImageDescription><Channels>{channel_xml}</Channels><Dimensions>{dimension_xml}</Dimensions>"
        f'</ImageDescription>{attachment}</Image></Data><Memory Size="{len(data)}" MemoryBlockID="M"/></Element>'
        "</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    path.write_bytes(header + struct.pack("<IIBQBI", 0x70, 0, 0x2A, len(data), 0x2A, 1) + b"M\0" + data)


def write_ome_zarr(path, levels, axes, *, version="0.4", scale=None, translation=None, name="", channel_names=()):
    """Write the arrays `levels`, each scaled by its ratio of shapes, rounded, to the first."""
    import zarr

    types = {"t": "time", "c": "channel"}
    unit = {"unit": "micrometer"} if scale else {}
    axis_list = [{"name": a, "type": types.get(a, "space"), **({} if a in types else unit)} for a in axes]
    datasets = []
    for index, level in enumerate(levels):
        factors = np.round(np.divide(levels[0].shape, level.shape))
        steps = [{"type": "scale", "scale": (factors * (scale or 1)).tolist()}]
        if translation:
            steps.append({"type": "translation", "translation": (translation + (factors - 1) / 2 * scale).tolist()})
        if version == "0.6":
            ends = {"input": {"path": str(index)}, "output": {"name": "intrinsic"}}
            steps = [{"type": "sequence", "transformations": steps, **ends}]
        datasets.append({"path": str(index), "coordinateTransformations": steps})
    systems = [{"name": "other", "axes": axis_list[::-1]}, {"name": "intrinsic", "axes": axis_list}]
    multiscale = {"name": name, "datasets": datasets}
    multiscale |= {"coordinateSystems": systems} if version == "0.6" else {"axes": axis_list}
    metadata = {"multiscales": [multiscale], "omero": {"channels": [{"label": label} for label in channel_names]}}
    attributes = metadata if version == "0.4" else {"ome": {"version": version, **metadata}}
    group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3, attributes=attributes)
    for index, level in enumerate(levels):
        group.create_array(str(index), data=level)
