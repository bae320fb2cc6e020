"""OME-Zarr 0.4 to 0.6, through zarr: images, plates, wells and bioformats2raw collections."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr

from nucseg.core.errors import NucsegError
from nucseg.io.calibration import Calibration, convert_to_micrometres
from nucseg.io.formats.ome import ImageMetadata, drop_associated_images, merge_rgb_channels, parse_ome_images
from nucseg.io.lazy import LazyArray, check_size
from nucseg.io.scene import Multiscale, PyramidLevel, Scene
from nucseg.io.wells import PlateField, format_well, normalize_well

_AXIS_TYPES = {"time": "T", "channel": "C"}
_VERSIONS = ("0.4", "0.5", "0.6")


def open_scenes(path: Path, resources: ExitStack) -> list[Scene]:
    root = _open_node(path)
    if isinstance(root, zarr.Array):
        names: Any = getattr(root.metadata, "dimension_names", None) or root.attrs.get("_ARRAY_DIMENSIONS")
        axes = "".join(_get_axis_letter({"name": name}) for name in names or ())
        return [Scene("", axes if set("YX") <= set(axes) else "YX".rjust(root.ndim, "Q"), _wrap_array(root, path))]
    metadata = _get_metadata(root)
    if "multiscales" in metadata:
        return [_create_scene(root, path)]
    if "plate" in metadata:
        return [
            replace(_create_scene(root[name], path), name=name, well=field.well, site=field.site)
            for field in list_plate_fields(path)
            for name in [field.path.relative_to(path).as_posix()]
        ]
    if "well" in metadata:
        return [_create_scene(root[image["path"]], path) for image in metadata["well"]["images"]]
    return drop_associated_images(list(_open_collection(root, path)))


def list_plate_fields(path: Path) -> list[PlateField]:
    root = _open_node(path)
    fields = []
    for well in _get_metadata(root).get("plate", {}).get("wells", ()):
        if well["path"] not in root:
            raise NucsegError(f"{path.name}: its well {well['path']} is missing")
        name = normalize_well(well["path"]) or format_well(well["rowIndex"], well["columnIndex"])
        images = _get_metadata(root[well["path"]])["well"]["images"]
        for site, image in enumerate(images, 1):
            field_path = path / well["path"] / image["path"]
            if not field_path.is_dir() or ".." in field_path.relative_to(path).parts:
                raise NucsegError(f"{path.name}: its field {well['path']}/{image['path']} is missing")
            fields.append(PlateField(field_path, name, site))
    return fields


def _open_node(path: Path) -> Any:
    return zarr.open(store=zarr.storage.LocalStore(path, read_only=True), mode="r")


def _get_metadata(node: Any) -> dict[str, Any]:
    attributes = dict(node.attrs)
    return attributes.get("ome", attributes)


def _open_collection(root: Any, path: Path) -> Iterator[Scene]:
    """Yield the series of a bioformats2raw collection, whose names may be in its OME-XML only."""
    series = _get_metadata(root["OME"]).get("series") if "OME" in root else None
    series = series or sorted((name for name in root.group_keys() if name.isdecimal()), key=int)
    xml_path = path / "OME" / "METADATA.ome.xml"
    images = parse_ome_images(ElementTree.parse(xml_path).getroot()) if xml_path.is_file() else []
    for index, name in enumerate(series):
        if name not in root:
            raise NucsegError(f"{path.name}: its series {name} is missing")
        yield _create_scene(root[name], path, images[index] if len(images) == len(series) else None)


def _create_scene(group: Any, path: Path, xml_metadata: ImageMetadata | None = None) -> Scene:
    metadata = _get_metadata(group)
    pyramid = metadata["multiscales"][0]
    version = str(metadata.get("version", pyramid.get("version", "0.4")))
    if not version.startswith(_VERSIONS):
        raise NucsegError(f"{path.name}: it is OME-Zarr {version}, and only {', '.join(_VERSIONS)} are supported")
    # Only the full resolution is required, so that a partial download can be read.
    finest, *coarser = pyramid["datasets"]
    pyramid = pyramid | {"datasets": [finest, *(dataset for dataset in coarser if dataset["path"] in group)]}
    arrays = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    multiscale = _parse_multiscale(pyramid, [array.shape for array in arrays])
    steps = dict(zip(multiscale.letters, multiscale.levels[0].scale, strict=True))
    units = {letter: axis.get("unit") for letter, axis in zip(multiscale.letters, multiscale.axes, strict=True)}
    x, y, z = (convert_to_micrometres(steps.get(letter), units.get(letter)) for letter in "XYZ")
    ratio = steps["Z"] / steps["X"] if not any(map(units.get, "XZ")) and steps.get("Z") and steps.get("X") else None
    channels = tuple(str(channel.get("label") or "") for channel in metadata.get("omero", {}).get("channels", ()))
    name = str(pyramid.get("name") or "").strip("/")
    if xml_metadata:
        name, channels = xml_metadata.name or name, channels or xml_metadata.channels
    pixels, calibration = _wrap_array(arrays[0], path), Calibration(x, y, z, ratio)
    scene = Scene(name, multiscale.letters, pixels, channels, calibration, multiscale=multiscale)
    return merge_rgb_channels(scene, _wrap_array(arrays[-1], path))


def _parse_multiscale(pyramid: dict[str, Any], shapes: list[tuple[int, ...]]) -> Multiscale:
    shared = pyramid.get("coordinateTransformations", [])
    if "coordinateSystems" in pyramid:
        # From 0.6, the levels map to a named coordinate system, and the shared transformations lead on to others.
        systems = {system["name"]: system["axes"] for system in pyramid["coordinateSystems"]}
        output = pyramid["datasets"][0]["coordinateTransformations"][0]["output"]
        axes, shared = systems[output["name"] if isinstance(output, dict) else output], []
    else:
        axes = pyramid["axes"]
    levels = []
    for dataset, shape in zip(pyramid["datasets"], shapes, strict=True):
        scale, translation = np.ones(len(axes)), np.zeros(len(axes))
        for item in (*dataset.get("coordinateTransformations", ()), *shared):
            for step in item.get("transformations", [item]):
                scale = scale * step.get("scale", 1)
                translation = translation * step.get("scale", 1) + step.get("translation", 0)
        levels.append(PyramidLevel(shape, tuple(scale.tolist()), tuple(translation.tolist())))
    return Multiscale("".join(map(_get_axis_letter, axes)), tuple(axes), tuple(levels))


def _get_axis_letter(axis: dict[str, Any]) -> str:
    name = str(axis["name"]).upper()
    return _AXIS_TYPES.get(axis.get("type", ""), name if name in tuple("TCZYX") else "Q")


def _wrap_array(array: Any, path: Path) -> LazyArray:
    check_size(array.chunks, path.name)
    return LazyArray(array.shape, array.dtype, array.__getitem__, path.name, array.chunks)
