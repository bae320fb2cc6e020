"""TIFF and its dialects: which images a file holds, and their axes."""

import logging
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from nucseg.core.errors import NucsegError
from nucseg.io.formats.ome import drop_associated_images, merge_rgb_channels, parse_ome_images
from nucseg.io.formats.tiff_metadata import apply_imagej_calibration, read_series_metadata
from nucseg.io.formats.tiff_multifile import resolve_ome_xml, restrict_to_own_position, select_own_scenes
from nucseg.io.formats.tiff_pixels import create_series_pixels
from nucseg.io.scene import Scene, get_color_palette

_JPEG_COMPRESSIONS = (6, 7, 33003, 33005, 33007, 34712, 34892)

# tifffile logs damage and continues. The checks here raise instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_scenes(path: Path, resources: ExitStack) -> list[Scene]:
    tiff: Any = resources.enter_context(tifffile.TiffFile(path))
    if not tiff.pages:
        raise ValueError("it has no readable page")
    ome_images = []
    if tiff.is_mmstack:
        restrict_to_own_position(tiff.micromanager_metadata)
    elif tiff.is_ome:
        root, replacement = resolve_ome_xml(tiff.ome_metadata, path)
        ome_images = parse_ome_images(root)
        if replacement:
            tiff = resources.enter_context(tifffile.TiffFile(path, omexml=replacement))
    _check_complete(tiff)
    scenes: list[Scene] = []
    for index, series in enumerate(tiff.series):
        if index and _is_auxiliary(series, tiff.series[0].keyframe):
            continue
        channels, calibration = read_series_metadata(tiff, index, series, ome_images)
        axes, palette = _get_axes(tiff, series, path), _get_palette(tiff, series)
        pixels = create_series_pixels(series, path.name, resources)
        scene = Scene(series.name or "", axes, pixels, channels, calibration, palette)
        for own_scene in select_own_scenes(scene, series, path):
            if tiff.is_imagej:
                own_scene = apply_imagej_calibration(own_scene, tiff.imagej_metadata)
            if series.kind == "ome" and series.is_pyramidal:
                coarsest_level = create_series_pixels(series.levels[-1], path.name, resources)
                own_scene = merge_rgb_channels(own_scene, coarsest_level)
            scenes.append(own_scene)
    return drop_associated_images(scenes)


def _check_complete(tiff: Any) -> None:
    """Raise where tifffile would return the beginning of a truncated stack as if it were complete."""
    kind = tiff.series[0].kind
    if kind in ("generic", "uniform", "shaped"):
        handle, layout = tiff.filehandle, tiff.tiff
        handle.seek(tiff.pages.next_page_offset)
        if struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))[0] >= handle.size:
            raise ValueError(f"it ends after page {len(tiff.pages)}")
    declared_count = (tiff.imagej_metadata or {}).get("images", 1)
    if kind == "generic" and declared_count > len(tiff.pages):
        raise ValueError(f"it holds {len(tiff.pages)} of its {declared_count} planes")


def _is_auxiliary(series: Any, main_page: Any) -> bool:
    page = series.keyframe
    if page.is_reduced or page.is_mask or series.kind == "svs":
        return True
    return series.kind == "generic" and page.imagewidth <= min(256, main_page.imagewidth / 4)


def _get_axes(tiff: Any, series: Any, path: Path) -> str:
    page = series.keyframe
    axes: str = series.axes.replace("I", "Q")
    is_color = page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS
    )
    if not is_color and page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
        model = getattr(page.photometric, "name", page.photometric)
        raise NucsegError(f"{path.name}: colours stored as {model} are not supported; save the image as RGB or grey")
    if "S" not in axes:
        return axes
    sample_count = series.shape[axes.index("S")]
    # tifffile tags any array with an axis of 3 or 4 as RGB, whatever the axis meant.
    is_inferred = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
    if is_inferred and (not axes.endswith("S") or (sample_count == 4 and series.dtype != np.uint8)):
        return axes.replace("S", "Q")
    has_alpha = sample_count == 2 and tuple(page.extrasamples) in ((1,), (2,))
    if (is_color and sample_count <= 4) or has_alpha or sample_count == 1:
        return axes
    return axes.replace("S", "Q" if "C" in axes else "C")


def _get_palette(tiff: Any, series: Any) -> np.ndarray | None:
    page = series.keyframe
    is_display_only = tiff.is_imagej or series.kind in ("ome", "lsm")  # These store intensities, not colour indices.
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None or is_display_only:
        return None
    palette = page.colormap.T
    return get_color_palette((palette >> 8 if palette.max() > 255 else palette).astype(np.uint8))
