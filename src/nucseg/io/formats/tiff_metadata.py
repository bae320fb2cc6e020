"""Channel names, pixel sizes and intensity calibration of each TIFF dialect."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from nucseg.core.channels import find_nuclear_channel
from nucseg.io.calibration import (
    MAX_TAGGED_PIXEL_SIZE,
    UNCALIBRATED,
    Calibration,
    convert_to_micrometres,
    get_unit_scale,
)
from nucseg.io.formats.ome import ImageMetadata
from nucseg.io.scene import Scene, apply_lookup_table

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
# ImageJ's calibration functions, by the number in the "cf" field. 0 to 3 are polynomials, and 20 is none.
_IMAGEJ_FUNCTIONS = {
    4: lambda x, a, b, *_: a * np.exp(b * x),
    5: lambda x, a, b, *_: a * x**b,
    6: lambda x, a, b, *_: a * np.log(b * x),
    7: lambda x, a, b, c, d, *_: d + (a - d) / (1 + (x / c) ** b),
}

type Metadata = tuple[tuple[str, ...], Calibration]


def read_series_metadata(tiff: Any, index: int, series: Any, ome_images: list[ImageMetadata]) -> Metadata:
    """Return the channel names and calibration of the series at `index`."""
    if series.kind == "mmstack":
        return _read_micro_manager_metadata(tiff.micromanager_metadata["Summary"], series)
    if series.kind == "ome":
        # tifffile skips an image that has no pixels, so the indices may differ.
        by_name = next((image for image in ome_images if image.name == series.name), ("", (), UNCALIBRATED))
        _, names, calibration = ome_images[index] if len(ome_images) == len(tiff.series) else by_name
    elif tiff.is_imagej:
        return _read_imagej_metadata(tiff.imagej_metadata, series)
    else:
        names, calibration = _read_vendor_metadata(tiff, series)
    return names, calibration if calibration.pixel_size else _read_resolution_tags(series.keyframe, calibration.z)


def apply_imagej_calibration(scene: Scene, metadata: dict[str, Any]) -> Scene:
    """Return `scene` with the intensities that ImageJ measures. It stores signed 16-bit data with an offset."""
    function = metadata.get("cf", 20)
    if function == 20 or scene.dtype not in (np.uint8, np.uint16) or "S" in scene.axes:
        return scene
    coefficients = [float(metadata[f"c{index}"]) for index in range(10) if f"c{index}" in metadata]
    stored = np.arange(256**scene.dtype.itemsize, dtype=np.float64)
    if function == 0 and coefficients[:2] == [-32768, 1]:
        return apply_lookup_table(scene, (stored - 32768).astype(np.int16))
    with np.errstate(all="ignore"):
        if function in range(4) and len(coefficients) >= function + 2:
            table = np.polynomial.polynomial.polyval(stored, coefficients[: function + 2])
        elif function in _IMAGEJ_FUNCTIONS and coefficients:
            table = _IMAGEJ_FUNCTIONS[function](stored, *coefficients)
        else:
            warning = f"ImageJ's calibration function {function} is not applied: intensities are the stored values"
            return replace(scene, warnings=(*scene.warnings, warning))
        table = np.maximum(table, 0) if metadata.get("zeroclip") else table
        return apply_lookup_table(scene, np.where(np.isfinite(table), table, np.nan).astype(np.float32))


def _read_imagej_metadata(metadata: dict[str, Any], series: Any) -> Metadata:
    labels = metadata.get("Labels", [])[: metadata.get("channels", 0)]
    # Bio-Formats labels planes "c:1/2 z:1/45 - file name", which names no channel.
    has_names = (
        isinstance(labels, list) and len(set(labels)) > 1 and not any(re.match(r"[czt]:\d", label) for label in labels)
    )
    names = tuple(label.partition("\n")[0].strip() for label in labels) if has_names else ()

    unit = metadata.get("unit")
    scale, tagged = get_unit_scale(unit), _read_resolution_tags(series.keyframe)
    width, height = _get_pixel_dimensions(series.keyframe)
    if scale is None:
        step = convert_to_micrometres(metadata.get("spacing"))
        return names, tagged if tagged.pixel_size or not step else Calibration(z_ratio=step / (width or 1))
    x, y = convert_to_micrometres(width, unit), convert_to_micrometres(height, metadata.get("yunit", unit))
    if tagged.pixel_size and scale <= 1:  # The resolution is per centimetre or inch, whatever the display unit.
        x, y = tagged.x, tagged.y
    if x is None or (scale >= 1e4 and x > MAX_TAGGED_PIXEL_SIZE):
        return names, UNCALIBRATED
    # ImageJ omits a spacing of 1.
    step = metadata.get("spacing", 1 if "Z" in series.axes and scale <= 1 else None)
    return names, Calibration(x, y or x, convert_to_micrometres(step, metadata.get("zunit", unit)))


def _read_micro_manager_metadata(summary: dict[str, Any], series: Any) -> Metadata:
    # The resolution tags state 1 um if the microscope is not calibrated.
    plane = series.keyframe.tags.valueof("MicroManagerMetadata") or {}
    size = convert_to_micrometres(plane.get("PixelSizeUm", summary.get("PixelSize_um")))
    step = convert_to_micrometres(summary.get("z-step_um")) if "Z" in series.axes else None
    return tuple(map(str, summary.get("ChNames") or ())), Calibration(size, size, step)


def _read_vendor_metadata(tiff: Any, series: Any) -> Metadata:
    if tiff.is_svs:
        match = re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", series.keyframe.description)
        size = convert_to_micrometres(match[1].replace(",", ".")) if match else None
        return (), Calibration(size, size)
    if tiff.is_lsm:
        info = tiff.lsm_metadata
        names = tuple(info.get("ChannelColors", {}).get("ColorNames", ()))
        return names, Calibration(*(convert_to_micrometres(info.get(f"VoxelSize{axis}"), "m") for axis in "XYZ"))
    if tiff.is_stk and (info := tiff.stk_metadata).get("SpatialCalibration"):
        x, y = (convert_to_micrometres(info.get(f"{axis}Calibration"), info.get("CalibrationUnits")) for axis in "XY")
        z = convert_to_micrometres(info.get("ZDistance", [None])[0]) if "Z" in series.axes else None
        return (), Calibration(x, y, z)
    if tiff.is_metaseries:
        info = tiff.metaseries_metadata.get("PlaneInfo", {})
        unit = info.get("spatial-calibration-units") if info.get("spatial-calibration-state") else None
        sizes = (convert_to_micrometres(info.get(f"spatial-calibration-{axis}"), unit) for axis in "xy")
        return (str(info["_IllumSetting_"]),) if info.get("_IllumSetting_") else (), Calibration(*sizes)
    if tiff.is_qpi and "C" in series.axes:
        return tuple(_get_qptiff_channel_name(page.aspage().description) for page in series), UNCALIBRATED
    return (), UNCALIBRATED


def _get_qptiff_channel_name(description: str) -> str:
    """Return the biomarker or else the filter name. A filter named like a nuclear stain is kept in the name."""
    from xml.etree import ElementTree

    root = ElementTree.fromstring(description[description.index("<Perkin") :])
    name, marker = root.findtext("Name", "").strip(), root.findtext("Biomarker", "").strip()
    if marker and find_nuclear_channel([name]) is not None and find_nuclear_channel([marker]) is None:
        return f"{marker} {name}"
    return marker or name


def _read_resolution_tags(page: Any, z: float | None = None) -> Calibration:
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    x, y = (convert_to_micrometres(length, unit) for length in _get_pixel_dimensions(page))
    return Calibration(x, y or x, z) if x and x <= MAX_TAGGED_PIXEL_SIZE else Calibration(z=z)


def _get_pixel_dimensions(page: Any) -> list[float | None]:
    fractions = (page.tags.valueof(tag, (0, 0)) for tag in ("XResolution", "YResolution"))
    return [
        fraction[1] / fraction[0] if isinstance(fraction, tuple) and fraction[0] else None for fraction in fractions
    ]
